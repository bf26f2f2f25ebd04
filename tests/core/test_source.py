"""Source files keep their encoding through an edit."""

from selfcorrect.core import source


def test_a_declaration_may_follow_a_comment_in_its_encoding():
    text = '# Привет\n# coding: cp1251\nx = "я"\n'
    original, edited = text.encode("cp1251"), text.replace("я", "ю")
    assert source.decode(original) == text
    assert source.encode_like(original, edited) == edited.encode("cp1251")
