"""Writes tests/data/text/patterns.json: what tokenizers matches with patterns that PCRE2 reads otherwise."""

from tokenizer_vocabularies import DATA, dump
from tokenizers import Regex, pre_tokenizers

TEXT = (
    "It's 12345 pL x² aaaaa baa ba aB aC C, ß ſ ﬆ 'S a{,} {x ] $+<¡ fe\u0301e_\u200dy\t\v\b\r\n"
    "漢字、々〆。ひらがなー・カタカナ゛ عربي، ٣ Ⅷ ǅ Ａ\u3000a\nb"
)
PATTERNS = r"""
    \p{Han}+ \p{Hiragana}+ \p{Katakana}+ [\p{Han}\p{Katakana}]+ \P{Han}+ \p{^Han}+ \P{^Arabic}+ \p{Latin}+ \p{Common}+
    \b. \B. .\b [\b] \v [\v\t] \h+ \H+ [\h_]+ \w+ \W+ \s+ \S+
    a{,2} a{,} {x ba{2}? ba{1,2}? a{2}+ \p{N}{1,3}+ (?:1|2|3){1,2}+ [a-b]{2}?a a++ a{2,}
    \u6F22\u5b57 [\u3040-\u309f]+ \x{6F22} \x61+ []a]+ [^]a]+ [a[bC]]+ \{\,
    \p{Letter}+ \p{Uppercase_Letter}+ \p{Cased_Letter}+ \p{Punct}+ [\p{Punctuation}\p{Symbol}]+ \p{Digit}+ \p{Number}+
    \p{Mark} \p{XDigit}+ \p{Cntrl}+ \p{Space}+ \p{Alpha}+ \p{Upper}+ \p{Lower}+ \p{Separator}+ \p{Other}+
    [\p{L}&&[^\p{Han}]]+ [a-z&&[^ae]]{2}? x?[\p{Lo}\p{Lm}&&[^]\p{Han}]]+|[a]
    (?m:a.b) a.b a(?i)b|c (a(?i)b|c)|x (?i:'s|'t) (?i:[sdmt]|ll) (?i)'s|[^\p{L}]+ (?i)a(?-i)B (?<=a)a(?!a) (a)\1
""".split()  # noqa: SIM905


def matches(pattern):
    return [text for text, _ in pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(TEXT)]


if __name__ == "__main__":
    (DATA / "patterns.json").write_text(dump({"text": TEXT, "matches": {each: matches(each) for each in PATTERNS}}))
