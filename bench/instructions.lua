-- Counts the instructions that warm calls take on AArch64, in the scalar form and with NEON. They are not times.
-- usage: lua5.4 bench/instructions.lua EMULATED_PROGRAM COUNTER_PLUGIN
local function smooth(x, y)
  for i = 1, #x - 2 do
    y:set(i, (x:get(i - 1) + x:get(i) * 2 + x:get(i + 1)) * 0.25)
  end
end

local function recur(x, y)
  local level = 0.0
  for i = 0, #x - 1 do
    level = level + 0.1 * (x:get(i) - level)
    y:set(i, level)
  end
end

local CASES = {
  { "Add, 65,536 floats", function(_, x) return x.line + x.line end },
  { "exp", function(_, x) return x.line:exp() end },
  { "Sum", function(_, x) return x.line:sum() end },
  { "Softmax, 256 x 256", function(_, x) return x.square:softmax(1) end },
  { "Layer norm", function(tn, x) return tn.layer_norm(x.square, { 256 }) end },
  { "Transposed copy", function(_, x) return x.square:t():contiguous() end },
  -- The baseline leaves a product of more rows to OpenBLAS, which has NEON kernels of its own.
  { "Product, 2 x 256 x 256", function(_, x) return x.square:narrow(0, 0, 2):matmul(x.square) end },
  { "Convolution, 3 x 3, 32 channels", function(tn, x) return tn.conv2d(x.image, x.filters) end },
  { "Lua kernel, a stencil", function(_, x) x.smooth(x.line, x.out) end },
  { "Lua kernel, a recurrence", function(_, x) x.recur(x.line, x.out) end },
}

--- Inside the emulator. The counter prints at each removal of a file, even of none.
local function run_cases()
  local tn = require("tenon")
  local x = { line = tn.rand(65536), square = tn.rand(256, 256), out = tn.zeros(65536) }
  x.image, x.filters = tn.rand(1, 32, 18, 18), tn.rand(32, 32, 3, 3)
  x.smooth, x.recur = tn.kernel(smooth), tn.kernel(recur)
  for _, case in ipairs(CASES) do
    case[2](tn, x)
    case[2](tn, x)
    collectgarbage()
    os.remove("")
    case[2](tn, x)
    os.remove("")
  end
end

---@param isa string
---@return integer[]
local function counts_for(isa)
  local command = ("TENON_NUM_THREADS=1 TENON_ISA=%s QEMU_PLUGIN=%s %s %s"):format(isa, arg[2], arg[1], arg[0])
  local output <close> = assert(io.popen(command))
  local counts = {}
  for _, count in output:lines("n", "n") do
    counts[#counts + 1] = count
  end
  assert(#counts == #CASES, "the emulator gave no counts")
  return counts
end

if not arg[1] then return run_cases() end
local scalar, neon = counts_for("baseline"), counts_for("neon")
print("| Work | Scalar | NEON | Ratio |\n|---|--:|--:|--:|")
for i, case in ipairs(CASES) do
  print(("| %s | %d | %d | %.1f |"):format(case[1], scalar[i], neon[i], scalar[i] / neon[i]))
end
