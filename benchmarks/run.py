"""Run every benchmark, or those named, in turn: python benchmarks/run.py [TOPIC ...]"""

import argparse
import subprocess
import sys
from pathlib import Path

from common import get_data_directory

HERE = Path(__file__).parent
TOPICS = sorted(path.stem for path in HERE.glob("*.py") if not path.stem.startswith(("common", "peers", "run")))


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    topics = options.parse_args().topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        options.error(f"there is no topic {min(unknown)}; choose from {', '.join(TOPICS)}")
    get_data_directory()  # Fail once here, not in every topic.
    failed = []
    for topic in topics:
        print(f"\n## {topic}\n", flush=True)
        if subprocess.run([sys.executable, HERE / f"{topic}.py"]).returncode:
            failed.append(topic)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
