"""Raw English as the tokens of the Penn Treebank's newer guidelines, which MASC follows."""

import re
from functools import cache

from pcfgspn.grammar.lexicon.tokens import find_tokens

_ABBREVIATIONS = """
    Mr Mrs Ms Messrs Dr Prof Rev Hon St Jr Sr Esq Gen Col Capt Lt Sgt Cpl Maj Adm Gov Sen Rep Pres
    MR MRS DR PROF INC CORP LTD
    Mx Mme Mlle Msgr Fr Drs Profs Sens Reps Brig Cmdr Cdr Pvt Supt Insp Det Atty Asst Ste
    Inc Corp Co Cos Ltd Bros Dept Univ Assn Ave Blvd Rd Mt Ft Hwy Bldg
    Jan Feb Aug Sep Sept Oct Nov Dec Calif Fla Conn Colo Ariz Mich Minn Tenn Va Ga Ky Md
    etc vs v al cf viz esp incl approx ft lb lbs oz
"""
_BEFORE_NUMBERS = """
    No Nos Fig Figs Eq Eqs Vol Ch Chap Sec Sect Art Ex Ref Op Apt Rm Tel Ext Mar Apr Jun Jul
    no nos fig figs eq vol ch chap sec ext p pp c ca
"""
# Prefixes and suffixes that keep their hyphen.
_PREFIXES = """
    a e x anti arch bi bio co counter cross cyber de eco ex extra hyper infra inter intra macro mega micro
    mid mini mis multi neo non over pan para post pre pro proto pseudo quasi re semi sub super trans tri
    ultra un under uni vice mm uh um
"""
_SUFFIXES = "esque fest fold gate itis less most wise"


def _match_any(words: str) -> str:
    return "(?:" + "|".join(map(re.escape, words.split())) + ")"


_LETTER = r"[\w\u0300-\u036f]"
_END = rf"(?!{_LETTER})"
_CLITIC = rf"(?i:n't|'(?:s|re|m|ve|ll|d)){_END}"
_NOT_LAST = r"(?=\W{0,9}\w)"  # Otherwise the full stop ends the sentence.
_TOKEN = rf"""
      -[LR][RSC]B-
    | (?i:https?://|ftp://|www\.) [^\s<>"“”]* [\w/]
    | \w[\w.+-]{{0,63}} @ [\w-]+ (?:\.[\w-]+)+
    | (?:[A-Za-z]\.){{2,}} {_END}
    | (?:(?:[A-Z]|Ph|LL|Ed|Sc)\.)+ (?: [A-Z][a-z]{{0,3}} \.(?!\.) | [A-Z][a-z]? ) {_END}  # M.Sc., U.S
    | (?: [:;=] [-']? [()DPp] | :-?[/|] | <3 | \^_*\^ ) (?![\w/(])  # Emoticons
    | {_match_any(_ABBREVIATIONS)} \. (?!\.|\w\w)
    | {_match_any(_BEFORE_NUMBERS)} \. (?=\s?\d)
    | [A-HJ-Z] \. (?!\.) {_NOT_LAST}
    | I \. (?=\s?[A-Z]\.)
    | {_CLITIC}
    | ' (?i:em|til|cause|\d\ds|\d\d(?!')|n') {_END}
    | (?i: can(?=not{_END}) | gon(?=na{_END}) | wan(?=na{_END}) | got(?=ta{_END}) )
    | (?: [@\#](?=[^\W\d]) | (?<![\w.])\.(?=\d) | (?i:{_match_any(_PREFIXES)}[-‐‑])+(?!{_CLITIC}) )?
      {_LETTER}
      (?: (?!{_CLITIC})
          (?: {_LETTER}
            | (?<=\d) [.,:/-] (?=\d)
            | (?<=[A-Z]) & (?=[A-Z])
            | \. (?= [a-z] | (?i:com|org|net|edu|gov|pdf){_END} )  # example.ca, but not left.Then
            | ' (?=[^\W\d])
            | <INFIX> (?=\w)
            | - (?={_match_any(_SUFFIXES)}{_END})
          )
      )*
    | '' | \.\.+ | --+ | [?!]+ | \*+ | =+
    | \S (?: [\U0001f3fb-\U0001f3ff] | \u200d\S )*  # With an emoji's skin tone and joined parts
"""


@cache
def _compile_pattern(infixes: str) -> re.Pattern[str]:
    infix = f"[{re.escape(infixes.replace('-', '-‐‑'))}]" if infixes else "(?!)"
    return re.compile(_TOKEN.replace("<INFIX>", infix), re.VERBOSE)


def tokenize_english(line: str, infixes: str = "") -> list[str]:
    """Splits off punctuation, clitics such as `n't`, and most hyphens and slashes unless they are in `infixes`."""
    return find_tokens(_compile_pattern(infixes), line)
