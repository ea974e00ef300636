-- `tn.devices`, and what runs on a device in place of C: the binding calls these for tile programs and primitives.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local errors = require("tenon.util.errors")

local devices = {}

--- The modules of tenon.devices.forms, and the primitives that each has a form of. A form takes the primitive's results
--- and then its arguments, which `infer` has checked, and fills the results.
local FAMILIES = {
  attention = "attention",
  convolution = "convolution convolution_weight",
  distances = "cross_distances pair_distances",
  factories = "iota",
  factorizations = "qr eigenvalues eigenvectors singular_values singular_vectors least_squares",
  fourier = "fft real_fft inverse_real_fft",
  gather_scatter = "gather scatter scatter_sum scatter_prod scatter_amax scatter_amin",
  indices = "within repeat_positions nonzero first_nonzero pad_edges",
  int4 = "int4_matmul",
  matmul = "matmul",
  pooling = "max_pool max_pool_with_indices average_pool adaptive_pool resample_nearest resample_linear",
  random = "guard_key random_uniform random_normal random_integers random_permutation",
  reductions = "reduce_sum reduce_product reduce_max reduce_min",
  scans = "scan_sum scan_product scan_recurrence",
  solvers = "cholesky pivots adjugate inverse solve solve_triangular",
  sorting = "argmax argmin argsort search",
  statistics = "layer_norm sum_deviations repair_norm repair_spread",
}

local family_of = {}
for family, primitives in pairs(FAMILIES) do
  for primitive in primitives:gmatch("%S+") do
    family_of[primitive] = "tenon.devices.forms." .. family
  end
end

--- "cpu", and then the devices that the installed drivers find.
---@return string[]
function devices.list() return { "cpu", table.unpack(core.device_names()) } end

--- Waits for the work that is queued on a device.
---@param device string
function devices.synchronize(device)
  if type(device) ~= "string" then errors.raise("synchronize needs a device, not %s", core.describe(device)) end
  if device ~= "cpu" and device ~= "meta" then core.wait_for_device(device) end
end

--- A primitive with no form of its own runs its op's `composite` body.
---@param primitive string
---@param result tenon.Tensor
---@param ... any
function devices.run_form(primitive, result, ...)
  local family, composite = family_of[primitive], bundled.composites[primitive]
  if family then return require(family)[primitive](result, ...) end
  if composite then return core.assign(result, composite(...)) end
  errors.raise("it has no form for %s, which lacks '%s'; move the tensors with :to('cpu')", result.device, primitive)
end

---@param program table
---@param layout tenon.DeviceLayout
---@param device string
---@return userdata kernel
function devices.compile_program(program, layout, device)
  local grid = require("tenon.backends.device.fused")(require("tenon.backends.device.complex")(program, layout, device))
  return require("tenon.backends.device.grids").compile(grid, device).kernel
end

return devices
