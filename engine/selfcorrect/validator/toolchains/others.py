"""Languages that are known by name only. The user's `test_command` runs their tests."""

from dataclasses import dataclass

from selfcorrect.validator.toolchains.base import Toolchain


@dataclass
class _Named(Toolchain):
    name: str
    suffixes: tuple[str, ...]
    fences: tuple[str, ...]
    default_file: str


TOOLCHAINS = (
    _Named("C", (".c", ".h"), ("c",), "main.c"),
    _Named("C++", (".cpp", ".cc", ".cxx", ".hpp", ".h"), ("cpp", "c++"), "main.cpp"),
    _Named("C#", (".cs",), ("csharp", "cs"), "Program.cs"),
    _Named("Go", (".go",), ("go",), "main.go"),
    _Named("Java", (".java",), ("java",), "Main.java"),
    _Named("Kotlin", (".kt",), ("kotlin",), "Main.kt"),
    _Named("PHP", (".php",), ("php",), "main.php"),
    _Named("Ruby", (".rb",), ("ruby",), "main.rb"),
    _Named("Rust", (".rs",), ("rust",), "src/main.rs"),
    _Named("Swift", (".swift",), ("swift",), "main.swift"),
    _Named("shell", (".sh",), ("sh", "bash"), "main.sh"),
)
