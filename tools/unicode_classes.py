"""Writes examples/llama/unicode.lua, from the regular expressions that `tokenizers` itself splits text with."""

import textwrap

from tokenizers import Regex, pre_tokenizers

CLASSES = {"letters": r"\p{L}", "numbers": r"\p{N}", "spaces": r"\s"}
SURROGATES = range(0xD800, 0xE000)


def ranges_of(pattern: str) -> list[str]:
    # Each character stands at its own code point, so a match's offsets are a range.
    everything = "".join("!" if code in SURROGATES else chr(code) for code in range(0x110000))
    matches = pre_tokenizers.Split(Regex(pattern + "+"), "removed", invert=True).pre_tokenize_str(everything)
    return [f"{start:X}" if stop == start + 1 else f"{start:X}-{stop - 1:X}" for _, (start, stop) in matches]


def main() -> None:
    print("-- Unicode's classes, as ranges of code points in hexadecimal. Written by tools/unicode_classes.py.")
    print("return {")
    for name, pattern in CLASSES.items():
        lines = textwrap.fill(" ".join(ranges_of(pattern)), 116, break_on_hyphens=False)
        print(f"  {name} = [[\n{textwrap.indent(lines, '    ')}\n  ]],")
    print("}")


if __name__ == "__main__":
    main()
