-- The files in this folder were written by Tenon 0.1.0, with `tn.save(name, value, options)` for each entry here.
-- They stand for what users have stored, so they are never written again.
local tn = require("tenon")

local matrix = tn.tensor({ { 12, 500.25 }, { 7, 450.5 } }, { dtype = "float64" })
local tensors = { ["layer.0/é"] = matrix, steps = tn.tensor(math.maxinteger), none = tn.zeros(0, 2) }
local narrow = { weight = matrix:to("bfloat16"), mask = matrix:gt(100) }

return {
  ["matrix.npy"] = { matrix },
  ["stored.npz"] = { tensors },
  ["compressed.npz"] = { tensors, { compress = true } },
  ["narrow.safetensors"] = { narrow, { metadata = { epoch = "3" } } },
  ["model.safetensors.index.json"] = { tensors, { shard_bytes = 32, metadata = { epoch = "3" } } },
  ["colour.png"] = { (tn.arange(18) * 3000):to("uint16"):reshape(2, 3, 3) },
  ["grey.jpg"] = { tn.full({ 8, 8, 1 }, 100):byte() },
  ["named.csv"] = { matrix, { metadata = { columns = { "#id", 'a, "b"' } } } },
  ["commas.csv"] = { matrix, { decimal = ",", metadata = { columns = { "x", "y" } } } },
  ["commas.txt"] = { matrix, { decimal = "," } },
  ["thousands.txt"] = { tn.tensor({ { 1, 234 }, { 5, 678 } }):double() },
  ["years.csv"] = { tn.tensor({ { 2020, 2021 }, { 1, 2 } }):double() },
  ["special.tsv"] = { tn.tensor({ { 0 / 0, -math.huge }, { 1.125, 1e-300 } }, { dtype = "float64" }) },
}
