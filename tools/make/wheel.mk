# The manylinux wheel, which carries its own Lua and OpenBLAS. It takes their licences from Debian's packages.
.PHONY: wheel test-wheel

WHEEL_VENV ?= $(BUILD)/wheel-venv
WHEEL_WORK := $(abspath $(BUILD))/wheel

$(WHEEL_VENV)/ready: tools/wheel-requirements.txt
	@$(call make_venv,$(WHEEL_VENV),$<)

# What the wheel carries of others, as a name and one file of its package.
CARRIED = Lua:$(call package,--variable=libdir lua5.4)/liblua5.4.so dkjson:$(DKJSON) DLPack:$(DLPACK_HEADER) \
  $(if $(BLAS_LIBS),OpenBLAS:$(BLAS_ARCHIVE))

wheel: export PATH := $(abspath $(WHEEL_VENV))/bin:$(PATH)
wheel: $(WHEEL_VENV)/ready
	@tools/packages.sh install build python
	@$(MAKE) python PYTHON=$(WHEEL_VENV)/bin/python
	@$(MAKE) repair-wheel

.PHONY: repair-wheel
repair-wheel:
	@rm -rf $(WHEEL_WORK) $(BUILD)/dist
	@tools/licenses.sh $(WHEEL_WORK)/licenses $(CARRIED)
	@TENON_BUILD=$(BUILD) TENON_LICENSES=$(WHEEL_WORK)/licenses hatchling build -t wheel -d $(WHEEL_WORK) > /dev/null
	@auditwheel repair -w $(BUILD)/dist $(WHEEL_WORK)/*.whl 2> $(WHEEL_WORK)/log || { cat $(WHEEL_WORK)/log; exit 1; }
	@auditwheel show $(BUILD)/dist/*.whl | sed -n 2,4p

test-wheel: wheel
	@tools/packages.sh install test
	@PYTHON=$(PYTHON) $(INSTALL_SPEC_RUNNER) spec/install/wheel.lua
