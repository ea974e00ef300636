-- Classifies a photograph with the pretrained timm/resnet18.a1_in1k. `make resnet` fills the folder and runs this.
--
--   build/tenon examples/resnet.lua [PHOTOGRAPH [FOLDER]]
local tn = require("tenon")

local here = arg[0]:match("^(.*)/") or "."
local model, prepare = dofile(here .. "/resnet/model.lua"), dofile(here .. "/resnet/prepare.lua")

local RUNS, TOLERANCE = 21, 1e-3

local folder = arg[2] or "build/resnet18"
local classes = io.open(folder .. "/classes.txt")
if not classes then
  io.stderr:write(("%s holds no prepared model; run `make resnet`, or name the folder that it filled\n"):format(folder))
  os.exit(1)
end
local names = {}
for name in classes:lines() do
  names[#names + 1] = name
end
classes:close()

local photograph = arg[1] or folder .. "/sample.png"
local image = prepare(tn.load(photograph))
local forward = model.load(folder)
local logits = forward(image) -- The first call also compiles, and packs the weights.

local sample, metadata = tn.load(folder .. "/sample.safetensors")
print(photograph == folder .. "/sample.png" and metadata.credit or photograph)
local probabilities, indices = logits[0]:softmax(0):topk(5)
for rank = 0, 4 do
  print(("%6.2f%%  %s"):format(100 * probabilities:get(rank), names[indices:get(rank) + 1]))
end

local times = {}
for run = 1, RUNS do
  local start = tn.clock()
  forward(image)
  times[run] = tn.clock() - start
end
table.sort(times)
local median = times[RUNS // 2 + 1]
print(("time: %.1f ms, the median of %d runs; threads: %d"):format(1e3 * median, RUNS, tn.get_num_threads()))

local difference = (forward(sample.image) - sample.logits):abs():amax():item()
print(("largest difference from PyTorch's logits, on its own input: %.1e"):format(difference))
assert(difference <= TOLERANCE, "the logits do not match PyTorch's")
