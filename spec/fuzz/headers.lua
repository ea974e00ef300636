-- Files of every format but CSV: telling which one it is, the headers, zip directories, indexes of shards, and EXIF.
local samples = require("spec.support.file_samples")
local support = require("spec.fuzz.support")
local tn = require("tenon")

local MAX_BYTES = 1 << 18

local scratch = support.scratch()

local function saved(name, value, options)
  tn.save(scratch.path .. "/" .. name, value, options)
  local file <close> = assert(io.open(scratch.path .. "/" .. name, "rb"))
  return file:read("a")
end

local function load(input, path, mmap)
  local is_valid, value = support.try(
    input,
    function() return (tn.load(path, { mmap = mmap, max_bytes = MAX_BYTES })) end
  )
  return is_valid and (tn.is_tensor(value) and { value } or value)
end

local function run(input)
  local path = support.write(scratch.path .. "/input.npy", input)
  local read = load(input, path, false)
  if not read then return end
  local mapped = assert(load(input, path, true), "a file that can be read cannot be mapped")
  for name, tensor in pairs(read) do
    local bytes = tensor:tobytes()
    assert(#bytes <= MAX_BYTES + 8 * #input, "a tensor passed the limit")
    assert(bytes == mapped[name]:tobytes(), "mapping gave other values")
    mapped[name]:free()
  end
end

local tensors = { a = tn.arange(10), b = tn.ones(2, 0), c = tn.tensor(true) }
local pixels = tn.arange(18):byte():reshape(2, 3, 3)

return {
  run = run,
  seeds = {
    saved("x.npy", tensors.a),
    samples.npy("'>c8'", "(2L, 5L)", ("abcdefgh"):rep(10), true),
    saved("x.npz", tensors),
    saved("x.npz", { a = tensors.a }, { compress = true }),
    samples.zip({ "a.npy", samples.npy("'|u1'", "(2,)", "ab") }, { "folder/", "" }),
    samples.zip(
      { "a.npy", samples.npy("'|u1'", "(1,)", "a") },
      { "b.npy", samples.npy("'|O'", "()") },
      { "c.txt", "" }
    ),
    saved("x.safetensors", tensors, { metadata = { note = "é" } }),
    saved("x.safetensors.index.json", tensors, { shard_bytes = 80 }),
    saved("x.png", pixels),
    samples.png({ width = 2, height = 1, chunks = samples.png_chunk("eXIf", samples.exif(5, ">")) }, "\0ab"),
    samples.jpeg_with_exif(saved("x.jpg", pixels[":, :, 0"]), samples.exif(6, "<")),
  },
  -- stylua: ignore
  words = {
    "\xFF\xFF\xFF\xFF", "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F", "\0\0\0\0", "9223372036854775807", "4294967296,", "-1", "1e3",
    "null", "true", "{}", "[]", '"":', '"__metadata__":', '"F16"', "\\u0000", "../", "'|O'", "True", "()", "PK\6\7", "PK\5\6",
    "\xFF\xC2", "\xFF\xC9", "\xFF\xE1", "MM\0*", "data.pkl", "\xEF\xBB\xBF",
  },
}
