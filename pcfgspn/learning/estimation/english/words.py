"""Closed classes of words, and the features that split tags."""

from pcfgspn.learning.estimation.features import FeatureNode

# Agreement: the third person singular, "I", and the rest.
SINGULAR = "sg"
FIRST = "1sg"
PLURAL = "pl"

NEGATIVE = "negative"
POLARITY = "npi"  # A negative polarity item, such as "ever", or a phrase between it and its licensor.


def index_by_word(**words: str) -> dict[str, str]:
    """From each word to the name of its list."""
    return {word: name for name, listed in words.items() for word in listed.split()}


def index_by_number(singular: str, plural: str, first: str = "") -> dict[str, str]:
    return index_by_word(**{SINGULAR: singular, PLURAL: plural, FIRST: first})


SUBJECT_PRONOUNS = index_by_number("he she it", "we you they", "i")
REFLEXIVES = index_by_number("himself herself itself", "ourselves yourself yourselves themselves", "myself")
DETERMINERS = index_by_number("a an this that each every another", "these those both")
ADVERBIAL_FUNCTIONS = {"ADV", "TMP", "LOC", "MNR", "PRP", "DIR", "EXT"}
_AUXILIARIES = index_by_word(
    be="be been being is 's are 're",
    am="am 'm",
    was="was",
    were="were",
    have="have has had having 've",
    do="do does did doing done",
)
_NEGATIVES = {"no", "nobody", "nothing", "none", "neither", "not", "n't", "never", "hardly", "scarcely", "rarely"}
_POLARITY_ITEMS = {"any", "ever", "anything", "anyone", "anybody", "anywhere", "anymore"}
BE_FORMS = {word for word, verb in _AUXILIARIES.items() if verb not in ("have", "do")}


def mark_word(tag: FeatureNode) -> None:
    if feature := _get_verb_feature(tag) or _get_word_feature(tag) or _get_position_feature(tag):
        tag.features.add(feature)


def is_argument(node: FeatureNode) -> bool:
    return node.category == "NP" and ADVERBIAL_FUNCTIONS.isdisjoint(node.functions)


def _get_verb_feature(tag: FeatureNode) -> str | None:
    if not tag.category.startswith("VB") or tag.parent is None:
        return None
    if tag.word in _AUXILIARIES:
        return _AUXILIARIES[tag.word]
    if tag.parent.category != "VP":
        return "modifier" if tag.category in ("VBN", "VBG") else None
    siblings = tag.parent.children + tag.parent.empty_children  # The trace of an object counts.
    if object_count := sum(is_argument(node) and "PRD" not in node.functions for node in siblings):
        return "transitive" if object_count == 1 else "ditransitive"
    complement = tag.parent.find_child("SBAR")
    return "clausal" if complement and ADVERBIAL_FUNCTIONS.isdisjoint(complement.functions) else None


def _get_word_feature(tag: FeatureNode) -> str | None:
    word = tag.word
    if tag.category == "PRP":
        return f"self{REFLEXIVES[word]}" if word in REFLEXIVES else SUBJECT_PRONOUNS.get(word)
    if tag.category == "DT" and word in DETERMINERS:
        return DETERMINERS[word]
    if tag.category in ("DT", "NN", "RB") and word in _NEGATIVES:
        return NEGATIVE
    if tag.category in ("DT", "NN", "RB") and word in _POLARITY_ITEMS:
        return POLARITY
    if tag.category == "IN" and word == "of":
        return "of"
    return PLURAL if tag.category == "POS" and word == "'" else None


def _get_position_feature(tag: FeatureNode) -> str | None:
    if tag.parent is None:
        return None
    if tag.category == "IN" and tag.parent.category == "SBAR":
        return "clausal"
    if tag.category == "RB" and tag.parent.category == "ADVP" and len(tag.parent.children) == 1:
        return "alone"
    return None
