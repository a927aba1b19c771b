PYTHON ?= python3
VRQA := .venv/bin/vrqa

# Values reach the commands through the environment, so that no path is read as shell code.
export DATA OUT PROFILE PROTOCOL WANDB SWEEP RUNS FORMAT LIVE RELEASE2 PANORAMAS
SETTINGS = $${DATA:+"--data=$$DATA"} $${OUT:+"--out=$$OUT"} $${PROFILE:+"--profile=$$PROFILE"} \
	$${PROTOCOL:+"--protocol=$$PROTOCOL"} $${WANDB:+"--wandb=$$WANDB"} $(ARGS)
BENCHMARKS := benchmark-cl benchmark-jt benchmark-scan benchmark-ablations

.PHONY: install test lint $(BENCHMARKS) benchmark-speed benchmark-stars sweep table report weights compact fidelity exposure check-gpu check-install check-lowest

install: .venv/.installed

.venv/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: install
	.venv/bin/pytest --numprocesses=2 --dist=loadgroup $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

$(BENCHMARKS): benchmark-%: install
	@$(VRQA) benchmark $* $(SETTINGS)

.venv/.peers: .venv/.installed
	.venv/bin/python -m pip install --quiet --editable '.[peers]'
	touch $@

benchmark-speed: .venv/.peers
	@.venv/bin/python -m benchmarks.speed "--out=$${OUT:-results/speed}" $(ARGS)

benchmark-stars: install
	@.venv/bin/python -m benchmarks.false_stars "--out=$${OUT:-results/false-stars.csv}" $(ARGS)

sweep: install
	@$(VRQA) sweep "$${SWEEP:?give SWEEP=lambda, memory, key-frames, rewards or a YAML file}" $(SETTINGS)

report: install
	@$(VRQA) report $${RUNS:+"$$RUNS"} $${OUT:+"--out=$$OUT"} $(ARGS)

table: install
	@$(VRQA) table "$${RUNS:-results}" $${FORMAT:+"--format=$$FORMAT"} $${OUT:+"--out=$$OUT"} $(ARGS)

weights: install
	@.venv/bin/python -m vrqa.pretraining.scorer "$${LIVE:?give LIVE=}" "$${RELEASE2:?give RELEASE2=}" \
		"$${PANORAMAS:?give PANORAMAS=}" "$${OUT:-src/vrqa/scoring/weights}" $(ARGS)

compact: install
	@.venv/bin/python -m vrqa.pretraining.compact "$${PANORAMAS:?give PANORAMAS=}" "$${OUT:-results/compact.safetensors}" $(ARGS)

fidelity: install
	@.venv/bin/python -m vrqa.pretraining.fidelity "$${LIVE:?give LIVE=}" "$${OUT:-results/fidelity.safetensors}" $(ARGS)

exposure: install
	@.venv/bin/python -m vrqa.pretraining.exposure "$${PANORAMAS:?give PANORAMAS=}" "$${LIVE:?give LIVE=}" \
		"$${OUT:-results/exposure.safetensors}" $(ARGS)

check-gpu: install
	@.venv/bin/python -m benchmarks.gpu $(ARGS)

check-install: install
	bash tests/check_install.sh

# The tests, in an environment of their own with the lowest versions that setup.cfg admits of these four.
LOWEST = $(shell sed -nE 's/^ +(av|torch|torchvision|pytorch-lightning)>=/\1==/p' setup.cfg)
LOWEST_ENV ?= build/lowest

check-lowest:
	$(PYTHON) -m venv "$(LOWEST_ENV)"
	"$(LOWEST_ENV)/bin/python" -m pip install --quiet $(LOWEST) --editable '.[dev]'
	PATH="$(abspath $(LOWEST_ENV))/bin:$$PATH" pytest --numprocesses=2 --dist=loadgroup $(ARGS)
