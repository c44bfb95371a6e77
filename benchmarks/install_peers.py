"""Give each peer a virtual environment of its own under .peers/. Their requirements conflict with each other."""

import argparse
import subprocess
import venv

from tools import ENVIRONMENTS

# The arguments of each `pip install`, in order.
STEPS = {
    # The engine also declares torchvision, torchaudio and xgrammar, which its tabular model never imports.
    "argn": [
        "torch==2.13.0 accelerate datasets joblib json-repair opacus pandas peft psutil<6 pyarrow scikit-learn "
        "transformers",
        "--no-deps mostlyai-engine==2.7.3",
    ],
    "copula": ["torch==2.13.0 sdv==2.0.* pandas<3 pyarrow"],
    "miceforest": ["miceforest==6.0.5 lightgbm==4.6.* pyarrow scikit-learn"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=list(STEPS), help=f"any of {', '.join(STEPS)} (all)")
    peers = parser.parse_args().peers
    if unknown := set(peers) - set(STEPS):
        parser.error(f"no environment is needed or known for {', '.join(sorted(unknown))}")
    for peer in peers:
        print(f"Installing {peer}")
        venv.create(ENVIRONMENTS / peer, with_pip=True, symlinks=True)
        for step in STEPS[peer]:
            subprocess.run([ENVIRONMENTS / peer / "bin" / "pip", "install", "--quiet", *step.split()], check=True)
    print("R's mice comes from the system. On Debian or Ubuntu: sudo apt-get install r-cran-mice")


if __name__ == "__main__":
    main()
