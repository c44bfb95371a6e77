"""Give each peer a virtual environment of its own under .peers/. Their requirements conflict with each other."""

import argparse
import subprocess
import sys

from tools import ENVIRONMENTS

# The arguments of each `pip install`, in order.
STEPS = {
    # The engine also declares torchvision, torchaudio and xgrammar, which its tabular model never imports.
    "argn": [
        "torch==2.13.0 accelerate datasets joblib json-repair opacus pandas peft psutil<6 pyarrow scikit-learn "
        "transformers",
        "--no-deps mostlyai-engine==2.7.3",
    ],
    "copula": ["sdv==2.0.* pandas<3 pyarrow"],
    "miceforest": ["miceforest==6.0.5 lightgbm==4.6.* pyarrow scikit-learn"],
}
NEWEST_PYTHON = {"argn": (3, 13)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=list(STEPS), help=f"any of {', '.join(STEPS)} (all)")
    parser.add_argument("--older-python", metavar="PATH", help="Python 3.11 to 3.13, for a peer that needs it")
    options = parser.parse_args()
    peers = options.peers
    if unknown := set(peers) - set(STEPS):
        parser.error(f"no environment is needed or known for {', '.join(sorted(unknown))}")
    too_new = [peer for peer in peers if sys.version_info[:2] > NEWEST_PYTHON.get(peer, sys.version_info[:2])]
    if too_new and not options.older_python:
        parser.error(f"this Python is too new for {', '.join(too_new)}: add --older-python python3.13")
    for peer in peers:
        print(f"Installing {peer}")
        python = options.older_python if peer in too_new else sys.executable
        subprocess.run([python, "-m", "venv", ENVIRONMENTS / peer], check=True)
        for step in STEPS[peer]:
            subprocess.run([ENVIRONMENTS / peer / "bin" / "pip", "install", "--quiet", *step.split()], check=True)
    print("R's mice comes from the system. On Debian or Ubuntu: sudo apt-get install r-cran-mice")


if __name__ == "__main__":
    main()
