"""Records PyTorch's answers for every deterministic aten op of Tenon's, for spec/ops/answers_spec.lua to replay.

The same seed, PYTHONHASHSEED and PyTorch give the same file. To replay another, such as the far larger one that
--everything gives, name it in TENON_ANSWERS.
"""

import argparse
import itertools
import random
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from answers import notation, rules, sources
from answers.calls import Call, answer_to

MAX_FILE_BYTES = 3_000_000
LEAST_CASES = 3  # for an overload, whatever they take


class Limits(NamedTuple):
    elements: int  # in a call's arguments
    samples: int  # from an OpInfo, for each dtype
    attempts: int  # calls tried for an overload
    bytes: int  # for an overload


COMPACT = Limits(elements=100, samples=4, attempts=40, bytes=4000)
EVERYTHING = Limits(elements=1500, samples=40, attempts=300, bytes=10**7)


def in_turns(calls: list[Call], generator: random.Random) -> Iterator[Call]:
    """Takes a call of each dtype in turn, at random but for putting those with one element or none last."""
    by_dtype: dict[torch.dtype, list[Call]] = {dtype: [] for dtype in sources.DTYPES}
    for call in generator.sample(calls, len(calls)):
        by_dtype.setdefault(call.tensors[0].dtype if call.tensors else torch.float64, []).append(call)
    queues = [sorted(queue, key=lambda call: sources.element_count(call.args[:1]) <= 1) for queue in by_dtype.values()]
    return (call for turn in itertools.zip_longest(*queues) for call in turn if call)


def recorded_lines(calls: Iterator[Call], limits: Limits) -> list[str]:
    lines: list[str] = []
    budget = limits.bytes
    for attempt, candidate in enumerate(calls):
        if attempt >= limits.attempts and len(lines) >= LEAST_CASES:
            break
        call = candidate.mapped(notation.shortened)
        answer = answer_to(call, rules.has_exact_gradients(call))
        if answer is None or sources.element_count(answer.results) > 4 * limits.elements:
            continue
        line = notation.case_line(call, answer)
        fits = len(line) <= budget / 2 or len(lines) < LEAST_CASES
        if fits and line not in lines and not rules.is_left_out(call, answer):
            lines.append(line)
            budget -= len(line)
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the file to write")
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--everything", action="store_true", help="keep more and larger cases")
    parser.add_argument("--only", default="", metavar="REGEX", help="record again only the overloads that match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which also fills the empty tensors that ops pass around

    examples = {name: own for name, own in sources.read_examples(options.tenon).items() if re.match(options.only, name)}
    heard = defaultdict(list)
    limits = EVERYTHING if options.everything else COMPACT
    for call in sources.opinfo_calls(set(examples), options.seed, limits.elements, limits.samples):
        heard[call.name].append(call)

    lines = [
        f"# Answers of PyTorch {torch.__version__}, written by tools/record_answers.py with seed {options.seed}.\n"
    ]
    for name, own in examples.items():
        varied = [call for example in own for call in sources.variations(example)]
        calls = itertools.chain(own[:1], in_turns(varied + heard[name], random.Random(f"{options.seed} {name}")))
        recorded = recorded_lines(calls, limits)
        if not recorded:
            print(f"{name}: PyTorch refuses every call, or all are left out; give it another example")
        lines += recorded

    if options.only and options.path.exists():
        kept = [line for line in options.path.read_text().splitlines(True)[1:] if not re.match(options.only, line)]
        lines[1:] = sorted(kept + lines[1:], key=lambda line: line.split()[0])

    size = sum(map(len, lines))
    if size > MAX_FILE_BYTES and not options.everything:
        raise SystemExit(f"the cases take {size} bytes, more than {MAX_FILE_BYTES}; lower COMPACT.bytes")
    options.path.write_text("".join(lines))
    print(f"recorded {len(examples)} overloads; the file has {len(lines) - 1} cases in {size} bytes")


if __name__ == "__main__":
    main()
