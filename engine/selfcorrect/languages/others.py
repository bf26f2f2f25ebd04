"""Languages that are known by name only. The user's `test_command` runs their tests."""

from dataclasses import dataclass

from selfcorrect.languages.base import Language


@dataclass
class _GenericLanguage(Language):
    name: str
    suffixes: tuple[str, ...]
    fence_tags: tuple[str, ...]
    default_file: str


SUPPORTED_LANGUAGES = (
    _GenericLanguage("C", (".c", ".h"), ("c",), "main.c"),
    _GenericLanguage("C++", (".cpp", ".cc", ".cxx", ".hpp", ".h"), ("cpp", "c++"), "main.cpp"),
    _GenericLanguage("C#", (".cs",), ("csharp", "cs"), "Program.cs"),
    _GenericLanguage("Go", (".go",), ("go",), "main.go"),
    _GenericLanguage("Java", (".java",), ("java",), "Main.java"),
    _GenericLanguage("Kotlin", (".kt",), ("kotlin",), "Main.kt"),
    _GenericLanguage("PHP", (".php",), ("php",), "main.php"),
    _GenericLanguage("Ruby", (".rb",), ("ruby",), "main.rb"),
    _GenericLanguage("Rust", (".rs",), ("rust",), "src/main.rs"),
    _GenericLanguage("Swift", (".swift",), ("swift",), "main.swift"),
    _GenericLanguage("shell", (".sh",), ("sh", "bash"), "main.sh"),
)
