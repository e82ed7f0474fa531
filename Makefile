# Ray and the locked torch have no build for a later Python.
PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: setup demo aws test check-types run-tests test-cluster soak bench gpu-shards gpu-check lock

setup: .venv/.installed

# --no-compile: few of the installed modules are ever imported, and Python compiles those on first use.
.venv/.installed: pyproject.toml requirements.lock .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile $(PIP_FLAGS) -r requirements.lock
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

demo: setup
	$(BIN)/python tuner/run.py --space ddi --dataset demo --preset quick --trials 12

# Deploy the security group and the head's role in cluster.yaml's region, and write the group's ID into that file.
aws: STACK = --stack-name graphtune --region $(shell awk '$$1 == "region:" {print $$2}' cluster.yaml)
aws:
	$(if $(SSH_FROM),,$(error Give the addresses that may use SSH: make aws SSH_FROM=YOUR.PUBLIC.ADDRESS/32))
	aws cloudformation deploy $(STACK) --template-file clusters/aws-setup.yaml --no-fail-on-empty-changeset \
	  --capabilities CAPABILITY_NAMED_IAM --parameter-overrides SshFrom=$(SSH_FROM)
	group=$$(aws cloudformation describe-stacks $(STACK) --query 'Stacks[0].Outputs[0].OutputValue' --output text) \
	  && sed -i "s/&groups \[.*\]/\&groups [$$group]/" cluster.yaml

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs=2 --keep-going --output-sync check-types run-tests

check-types: setup
	$(BIN)/mypy

run-tests: setup
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# A real `ray up` in network namespaces. Needs root, sshd, rsync and iproute2.
test-cluster: setup
	$(BIN)/pytest -m ray_up -s

soak: setup
	$(BIN)/pytest -m soak -s

bench: setup
	$(BIN)/python -m benchmarks $(ROWS)

gpu-shards: setup
	$(BIN)/python -m benchmarks.gpu_check prepare

# For a machine that has a GPU and its own torch, but perhaps no Ray or RDKit.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) python3) -m benchmarks.gpu_check

# Pin the newest versions that pyproject.toml allows. Each build of torch names its own CUDA libraries.
lock:
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/pip install --quiet ".[dev]"
	.venv-lock/bin/pip freeze --exclude graphtune | sed -E 's/\+cpu//; /^(cuda-|nvidia-|triton=)/d' > requirements.lock
