# `make` installs into .venv. PYTHON is the interpreter that .venv is made from.
PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: install demo test test-slow lint

install: $(STAMP)

# torch and torchvision are asked for in one command, so that pip picks a pair that match.
# mmcv brings the desktop OpenCV. Without libGL, the headless one must be laid over it afterwards.
$(STAMP): setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install torch torchvision --editable ".[dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless
	$(BIN)/python -c "import cv2"
	touch $@

demo: $(STAMP)
	$(BIN)/oacbm demo --out work_dirs/demo

# The tests' models are tiny, so two processes of one thread beat one of two.
test: $(STAMP)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

test-slow: $(STAMP)
	$(BIN)/python -m pytest -m slow

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/mypy
