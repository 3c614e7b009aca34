# A front to CMake that also installs what each target needs.

PREFIX ?= /usr/local
WERROR ?= OFF

PACKAGES := scripts/install-packages.sh scripts/build-packages.txt
VENV := build/venv
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(VENV)/bin/pytest --numprocesses 2 --dist loadfile
CTEST := ctest --output-on-failure --no-tests=error --timeout 300 --parallel 2 --test-dir

.PHONY: all install nginx-module demo test test-build environment lint test-asan test-tsan test-portable
.PHONY: bench bench-peers bench-environment dist clean
.NOTPARALLEL:

all:
	$(PACKAGES)
	cmake -S . -B build/release -G Ninja -DCMAKE_INSTALL_PREFIX=$(PREFIX)
	cmake --build build/release

install: all
	cmake --install build/release

nginx-module:
	$(PACKAGES) nginx/packages.txt
	cmake -S . -B build/nginx/cmake -G Ninja -DTIDEGATE_NGINX=/usr/share/nginx/src \
		-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON
	cmake --build build/nginx/cmake --target ngx_http_tidegate_module
	cp --remove-destination build/nginx/cmake/nginx/ngx_http_tidegate_module.so build/nginx/

demo: all
	python3 examples/demo/generate.py > build/demo.log
	build/release/bin/tidegate replay build/demo.log --limit 10/minute --compare

test-build:
	$(PACKAGES) nginx/packages.txt tests/packages.txt
	cmake --preset test -DTIDEGATE_WERROR=$(WERROR)
	cmake --build build/test

environment: test-build
	python3 -m venv $(VENV)
	$(PIP) -r tests/requirements.txt
	$(PIP) --no-deps --no-build-isolation --config-settings build-dir=build/editable --editable .

test: environment
	$(CTEST) build/test
	$(PYTEST)

lint: environment
	scripts/lint.sh

test-asan: COMMAND_TESTS := tests/apps tests/nginx tests/integration/incident/test_commands.py \
	tests/integration/outage/test_faults.py tests/library/redis/test_outages.py \
	tests/library/redis/test_connecting.py \
	--ignore tests/apps/server/test_proxies.py --ignore tests/apps/replay/test_page.py
test-tsan: WITHOUT := --exclude-regex '^(table|failure)$$'
test-asan test-tsan test-portable: test-%: environment
	cmake --preset $* -DTIDEGATE_WERROR=$(WERROR)
	cmake --build build/$*
	$(CTEST) build/$* $(WITHOUT)
	$(if $(COMMAND_TESTS),TIDEGATE_BUILD=build/$* $(PYTEST) $(COMMAND_TESTS))

bench-environment: environment nginx-module
	$(PIP) -r bench/requirements.txt

bench: bench-environment
	$(VENV)/bin/python bench/run.py

bench-peers: bench-environment
	$(VENV)/bin/python bench/run.py --peers

dist:
	$(PACKAGES) nginx/packages.txt packaging/packages.txt
	packaging/dist.sh

clean:
	rm -rf build dist
