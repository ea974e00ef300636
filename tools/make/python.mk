# The Python package, and the virtual environment of the peers that Tenon is measured and checked against.
.PHONY: python test-python

PYTHON ?= python3
VENV ?= $(BUILD)/venv

# uv installs the frameworks several times as quickly as pip.
make_venv = tools/packages.sh install python && echo "Installing the Python packages of $(2) in $(1)" && \
  $(PYTHON) -m venv $(1) && $(1)/bin/pip install -q uv && \
  $(1)/bin/uv pip install -q --system-certs --python $(1)/bin/python -r $(2) && touch $(1)/ready

$(VENV)/ready: tools/requirements.txt
	@$(call make_venv,$(VENV),$<)

PYTHON_CFLAGS = -isystem $(call quote,$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))'))
PYTHON_OBJECTS := $(patsubst src/%.c,$(BUILD)/objects/%.o,$(wildcard src/python/*.c))
PYTHON_PACKAGE := $(BUILD)/python/tenon
-include $(PYTHON_OBJECTS:.o=.d)

# The package for use in place, with PYTHONPATH=build/python. Its Python files are links to the sources.
python: $(PYTHON_PACKAGE)/_native.abi3.so
	@find $(PYTHON_PACKAGE) -maxdepth 1 -type l -delete
	@ln -sr $(filter-out %/__pycache__,$(wildcard src/python/tenon/*)) $(PYTHON_PACKAGE)

$(PYTHON_OBJECTS): CPPFLAGS += $(PYTHON_CFLAGS)

# It exports the C API for plug-ins. Lua is shared, because Debian's archive of it is not position-independent.
$(PYTHON_PACKAGE)/_native.abi3.so: $(PYTHON_OBJECTS) $(LIBRARY_OBJECTS) $(BUILD)/exports.map
	@echo "link $@"
	@mkdir -p $(@D) && $(LINK_SHARED) -o $@ $(PYTHON_OBJECTS) $(LIBRARY_OBJECTS) $(LUA_LIBS) $(LIBRARIES)

# `make test-python PYTEST='-k jax'` runs some of the tests. Several start a Python of their own, which without cached
# bytecode would spend seconds compiling the frameworks again.
test-python: export PYTHONDONTWRITEBYTECODE =
test-python: $(VENV)/ready
	@tools/packages.sh install build python opencl
	@$(MAKE) all python
	@TENON_BUILD=$(BUILD) PYTHONPATH=$(abspath $(BUILD))/python $(VENV)/bin/python -m pytest $(PYTEST)
