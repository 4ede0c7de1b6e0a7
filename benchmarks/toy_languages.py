"""Artificial head-final languages, for induction.py. Only `sov` was seen while the recipe was chosen."""

from typing import NamedTuple

from pcfgspn import Grammar, Parser


class Toy(NamedTuple):
    """`word_counts` says how many words each tag has. They are equally likely, or follow Zipf's law."""

    rules: str
    word_counts: str
    is_zipfian: bool = False

    def trees(self):
        """1,000 to train on and 300 to score, of up to 25 words."""
        lexicon = [self._format_lexical_rules(*entry.split(":")) for entry in self.word_counts.split()]
        grammar = Grammar.fromstring("\n".join([self.rules, *lexicon]))
        trees = [tree for tree in Parser(grammar).generate(2000, seed=1) if len(tree.leaves()) <= 25]
        return trees[:1000], trees[1000:1300]

    def _format_lexical_rules(self, tag, count):
        weights = [1 / rank if self.is_zipfian else 1 for rank in range(1, int(count) + 1)]
        return f"{tag} -> " + " | ".join(
            f"'{tag}{number}' [{weight / sum(weights)}]" for number, weight in enumerate(weights)
        )


TOYS = {}

# Heads come last, but subjects and adjuncts chain to the right.
TOYS["sov"] = Toy(
    """
    S -> NP VP [0.85] | Adverbial S [0.15]
    Adverbial -> S Conj [1]
    VP -> NP V [0.45] | Vi [0.2] | PP VP [0.25] | CP Vs [0.1]
    CP -> S Comp [1]
    PP -> NP P [1]
    NP -> N [0.45] | Det N [0.2] | Adj N [0.1] | PP NP [0.15] | RC NP [0.1]
    RC -> VP Rel [1]
    """,
    "N:20 V:10 Vi:6 Vs:3 Adj:6 Det:2 P:4 Conj:2 Comp:1 Rel:1",
)

# Case particles, topics, dropped subjects, and relative clauses with no marker.
TOYS["japanese-like"] = Toy(
    """
    S -> Topic Clause [0.45] | Clause [0.35] | Clause Final [0.2]
    Topic -> NP Wa [1]
    Clause -> VP Tense [0.85] | Linked Clause [0.15]
    Linked -> VP Te [1]
    VP -> Subject Pred [0.4] | Pred [0.6]
    Pred -> Object V [0.45] | Vi [0.2] | PP Pred [0.2] | Adv Pred [0.07] | Quote Vs [0.08]
    Subject -> NP Ga [1]
    Object -> NP O [1]
    Quote -> Clause To [1]
    PP -> NP P [1]
    NP -> N [0.62] | Genitive N [0.18] | Adj N [0.12] | Clause N [0.08]
    Genitive -> NP No [1]
    """,
    "N:30 V:12 Vi:8 Vs:3 Adj:8 Adv:4 P:4 Wa:1 Ga:1 O:1 No:1 To:1 Te:2 Tense:3 Final:2",
)

# Case is in the noun's form, so there are few function words.
TOYS["turkish-like"] = Toy(
    """
    S -> Nom VP [0.6] | VP [0.3] | Converbial S [0.1]
    Converbial -> Acc Vconverb [0.7] | Dat Vconverb [0.3]
    VP -> Acc V [0.35] | Dat VP [0.15] | PP VP [0.12] | Adv VP [0.08] | Vi [0.2] | Nominalised Vs [0.1]
    Nominalised -> Gen NomVP [1]
    NomVP -> Acc Vnominal [0.7] | Dat Vnominal [0.3]
    PP -> Nom P [1]
    Nom -> Nnom [0.4] | Pron [0.15] | Mod Nnom [0.35] | Det NomBar [0.1]
    NomBar -> Mod Nnom [0.5] | Nnom [0.5]
    Acc -> Nacc [0.45] | Mod Nacc [0.45] | Det Nacc [0.1]
    Dat -> Ndat [0.55] | Mod Ndat [0.45]
    Gen -> Ngen [0.6] | Mod Ngen [0.4]
    Mod -> Adj [0.45] | Degree Adj [0.1] | Gen [0.25] | Acc Participle [0.2]
    """,
    "Nnom:14 Nacc:14 Ndat:10 Ngen:10 Pron:3 V:10 Vi:6 Vs:3 Vconverb:5 Vnominal:5 "
    "Participle:5 Adj:8 Degree:2 Adv:4 Det:3 P:3",
    is_zipfian=True,
)

# The subject follows the predicate, and a clause may be centre-embedded.
TOYS["left-branching"] = Toy(
    """
    S -> VP NP [0.7] | S Particle [0.15] | Subordinate S [0.15]
    Subordinate -> S Conj [1]
    VP -> NP V [0.45] | Vi [0.15] | VP Aux [0.2] | CP Vs [0.1] | NP Ditransitive [0.1]
    Ditransitive -> CP Vd [0.5] | PP Vd [0.5]
    CP -> S Comp [1]
    PP -> NP P [1]
    NP -> NBar Det [0.6] | Name [0.4]
    NBar -> N [0.6] | Adj N [0.15] | PP N [0.15] | RC N [0.1]
    RC -> VP Rel [1]
    """,
    "N:20 Name:8 V:10 Vi:6 Vs:3 Vd:3 Aux:3 Adj:6 Det:3 P:4 Conj:2 Comp:1 Rel:1 Particle:2",
)

# Auxiliaries, postpositions on some subjects, stacked modifiers and coordination.
TOYS["hindi-like"] = Toy(
    """
    S -> Subject TP [0.8] | PP S [0.12] | Condition S [0.08]
    Condition -> S Then [1]
    Subject -> NP [0.45] | NP Erg [0.25] | Pron [0.3]
    TP -> VP Aux [0.7] | VP [0.3]
    VP -> NP V [0.3] | Object V [0.2] | Vi [0.15] | PP VP [0.25] | Infinitive Vs [0.1]
    Object -> NP Ko [1]
    Infinitive -> NP Vinf [0.7] | PP Infinitive [0.3]
    PP -> NP P [1]
    NP -> NBar [0.55] | Dem NBar [0.15] | Num NBar [0.08] | Possessor NBar [0.17] | Conjunct NP [0.05]
    Conjunct -> NP And [1]
    Possessor -> NP Ka [1]
    NBar -> N [0.75] | Adj NBar [0.25]
    """,
    "N:25 Pron:4 V:10 Vi:6 Vs:3 Vinf:6 Aux:3 Adj:8 Dem:2 Num:4 P:5 Erg:1 Ko:1 Ka:2 And:1 Then:1",
    is_zipfian=True,
)
