"""Coverage-guided fuzzing of one target: python -m tests.fuzz TARGET DIRECTORY [libFuzzer's options]

DIRECTORY keeps the corpus between runs, and receives any input that breaks a check.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway"]):
    from tests.fuzz.seeds import SEEDS
    from tests.fuzz.targets import start_targets

name, output_directory, *options = sys.argv[1:]
corpus = Path(output_directory, name)
corpus.mkdir(parents=True, exist_ok=True)
for index, seed in enumerate(SEEDS[name]):
    (corpus / f"seed-{index}").write_bytes(seed)

# Inside DIRECTORY, because libFuzzer ends the process without any clean-up.
with start_targets(Path(tempfile.mkdtemp(prefix="site-", dir=output_directory))) as targets:
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", "-timeout=30", *options]
    atheris.Setup(arguments, targets.get_check(name))
    atheris.Fuzz()
