import re

from babel.messages import extract, pofile

from app.core.i18n import GERMAN_CATALOGUE
from tests.support.service import ROOT


def source_texts():
    keywords = {"Text": None, "_": None, "ngettext": (1, 2)}
    return {
        found[2]
        for folder, method in (("app", ("**.py", "python")), ("templates", ("**.html", "jinja2")))
        for found in extract.extract_from_dir(ROOT / folder, [method], {"**.html": {"silent": "false"}}, keywords)
    }


def catalogue():
    with GERMAN_CATALOGUE.open("rb") as file:
        return {message.id: message.string for message in pofile.read_po(file) if message.id and not message.fuzzy}


def forms(text):
    return [text] if isinstance(text, str) else list(text)


def test_every_text_has_a_german_translation_and_none_is_left_over():
    translated = {english for english, german in catalogue().items() if all(forms(german))}
    assert source_texts() - translated == set()
    assert translated - source_texts() == set()


def test_translations_keep_their_placeholders_and_are_swiss_and_informal():
    for english, german in catalogue().items():
        for source, translation in zip(forms(english), forms(german), strict=True):
            assert sorted(re.findall(r"%\(\w+\)\w", source)) == sorted(re.findall(r"%\(\w+\)\w", translation))
            assert not re.search(r"ß|[a-z,] (Sie|Ihr\w*|Ihnen)\b", translation), translation
