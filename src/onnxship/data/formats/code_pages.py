"""Which Windows code page a text is in. They carry no mark, so one is named only where it stands out."""

from __future__ import annotations

import re

# charset-normalizer often finds no difference between the Latin pages, but the languages' letters do.
ALPHABETS = {
    "cp1252": ("äöüß", "àâæçéèêëîïôœùûü", "áéíóúüñºª", "áàâãçéêíóôõúºª", "àèéìòù", "åäöæøé", "áéíóúýðþæö"),
    "cp1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    "cp1254": ("âçğıîöşûüİ",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
}
WESTERN = "cp1252"
OTHER_SCRIPTS = ["cp874", "cp932", "cp949", "cp950", "cp1251", "cp1253", "cp1255", "cp1256", "gb18030"]
PUNCTUATION = re.compile(rb"[\x80\x82\x84\x85\x91-\x97\x99\xa0\xa9\xab\xae\xb0\xb4\xbb]")
FEWEST_LETTERS = 8
CLEAR_LEAD = 0.05


def code_page(sample: bytes) -> str | None:
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    is_latin = (
        in_runs <= len(re.findall(rb"[\x80-\xff]", sample)) / 2 or PUNCTUATION.sub(b"", sample).isascii()
    )
    page = _latin_page(sample) if is_latin else _other_page(sample)
    return page if page and "\ufffd" not in sample.decode(page, errors="replace") else None


def _latin_page(sample: bytes) -> str | None:
    """The page in which the letters are one language's. English borrows from all Western ones."""
    letters = PUNCTUATION.sub(b" ", sample)
    inside_words = b"".join(re.findall(rb"(?<=[a-z])[\x80-\xff]+|[\xc0-\xff]+(?=[a-z])", letters, re.I))
    if not inside_words:
        return WESTERN

    def share(page: str, alphabet: str) -> float:
        found = inside_words.decode(page, errors="replace")
        return sum(letter in alphabet or letter.lower() in alphabet for letter in found) / len(found)

    fits = {page: max(share(page, alphabet) for alphabet in ALPHABETS[page]) for page in ALPHABETS}
    best = [page for page, fit in fits.items() if fit == max(fits.values()) and fit >= 0.95]
    if WESTERN in best or not best:
        return WESTERN if share(WESTERN, "".join(ALPHABETS[WESTERN])) >= 0.9 else None
    readings = {sample.decode(page, errors="replace") for page in best}
    return best[0] if len(readings) == 1 and len(inside_words) >= FEWEST_LETTERS else None


def _other_page(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    guesses = from_bytes(sample, cp_isolation=OTHER_SCRIPTS)
    merits = sorted(((guess.coherence - guess.chaos, guess.encoding) for guess in guesses), reverse=True)
    stands_out = merits and all(merits[0][0] >= merit + CLEAR_LEAD for merit, _ in merits[1:])
    return merits[0][1] if stands_out else None
