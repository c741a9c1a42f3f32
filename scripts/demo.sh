#!/usr/bin/env bash
# Set up, compute the Gram matrix of the handwritten digits on ten workers of which one sleeps for a minute,
# and check the answer against NumPy's. The files stay in build/demo.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/setup.sh examples
PATH=$PWD/.venv/bin:$PATH
mkdir -p build/demo
cd build/demo
rm -f gram.npy report.json

python - <<'PYTHON'
import numpy as np
from sklearn.datasets import load_digits

np.save("digits.npy", load_digits().data.astype(np.int64))
PYTHON

job=(hpc-lcc run gram digits.npy -o gram.npy --workers 10 --blocks 2 --nonzeros 56 --colluders 1 --bound 16
    --inject slow:3:60 --report report.json)
echo "\$ ${job[*]}"
SECONDS=0
"${job[@]}"
echo "Worker 3 was told to sleep for 60 s; the whole command took $SECONDS s (a first run also compiles kernels)."

python - <<'PYTHON'
import sys

import numpy as np

X, gram = np.load("digits.npy"), np.load("gram.npy")
if not np.array_equal(gram, X.T @ X):
    sys.exit("The result differs from X.T @ X.")
print(f"The result equals X.T @ X exactly, in all {gram.size} entries (trace {gram.trace()}).")
PYTHON
echo "The files are in build/demo. To use hpc-lcc yourself: source .venv/bin/activate"
