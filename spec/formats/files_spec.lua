local expect = require("spec.support.expect")
local program = require("spec.support.program")
local samples = require("spec.support.file_samples")
local tn = require("tenon")

local INDEX = "m.safetensors.index.json"

local function refuses(folder, name, contents, ...)
  local path = folder:write(name, contents)
  local allocations = tn.memory().allocations
  expect.raises(function() tn.load(path) end, "cannot load " .. path, ...)
  assert.equal(allocations, tn.memory().allocations)
end

describe("NumPy files", function()
  it("round-trip every dtype that NumPy has, in any layout, read or mapped", function()
    local folder <close> = program.folder()
    local tensors = { ["a/é"] = tn.zeros(3, 0), scalar = tn.tensor(math.mininteger) }
    for dtype in
      ("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 half float double complex64 complex128"):gmatch("%S+")
    do
      tensors[dtype] = (tn.rand(300, 70) * 100):to(dtype).T
    end
    for _, case in ipairs({ {}, { mmap = true }, { compress = true }, { compress = true, mmap = true } }) do
      tn.save(folder.path .. "/x.npz", tensors, { compress = case.compress })
      local loaded = tn.load(folder.path .. "/x.npz", { mmap = case.mmap })
      for name, tensor in pairs(tensors) do
        expect.equal(loaded[name], tensor, tensor.dtype)
        if not case.compress then
          tn.save(folder.path .. "/x.npy", tensor)
          expect.equal(tn.load(folder.path .. "/x.npy", case), tensor, tensor.dtype)
        end
      end
    end
  end)

  it("may be big-endian and in Fortran's order, and mapping one leaves it as it was", function()
    local folder <close> = program.folder()
    local contents =
      samples.npy("'>c8'", "(2L, 3L)", string.pack(">" .. ("f"):rep(12), 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6, -1), true)
    expect.equal(tn.load(folder:write("x.npy", contents)), { 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, -1 }, "complex64")
    contents = samples.npy("'>i2'", "(50,)", ("\1\2"):rep(50))
    expect.equal(tn.load(folder:write("x.npy", contents), { mmap = true }), tn.full({ 50 }, 258))
    assert.equal(contents, folder:read("x.npy"))
  end)

  it("are refused with the cause, before anything is allocated", function()
    local folder <close> = program.folder()
    local array = samples.npy("'|u1'", "(2,)", "ab")
    for contents, cause in pairs({
      [samples.npy("'<f8'", "(1000000000000,)")] = "truncated",
      [samples.npy("'<f8'", "(4294967296, 4294967296, 0)")] = "too large",
      [samples.npy("'<f8'", "(-1,)")] = "not a list of sizes",
      [samples.npy("'<f8'", "(" .. ("1,"):rep(17) .. ")")] = "17 dims",
      [samples.npy("'|O'", "()")] = "pickled",
      [samples.npy("[('a', '<f4')]", "()")] = "structured",
      [samples.zip({ "a.npy", array }):sub(1, -5)] = "truncated",
      [samples.zip({ "a.npy", array }):gsub("\nab", "\nac")] = "checksum",
      [samples.zip({ "a.npy", array }, { "a.npy", array })] = "two arrays",
      [samples.zip({ "a.npy", array }, { "b.npy", array, offset = 0 })] = "overlaps",
      [samples.zip({ "a.npy", array, method = 8, size = 1 << 30 })] = "cannot hold",
      [samples.zip({ "a.npy", array, method = 12 })] = "not with deflate",
      [samples.zip({ "a.npy", array, flags = 1 })] = "encrypted",
      [samples.zip({ "model/data.pkl", "" })] = "torch.save",
      [samples.zip({ "xl/workbook.xml", "" })] = "Excel",
      [samples.zip({ "notes.txt", "" })] = "notes.txt",
    }) do
      refuses(folder, "x.npz", contents, cause)
    end
  end)

  it("give the first of several arrays that were saved in a row", function()
    local folder <close> = program.folder()
    local contents = samples.npy("'|u1'", "(2,)", "ab") .. samples.npy("'|i1'", "(1,)", "c")
    expect.equal(tn.load(folder:write("x.npy", contents)), { 97, 98 }, "uint8")
  end)

  it("pass over what no tensor can hold, name it, and raise the cause when it is asked for", function()
    local folder <close> = program.folder()
    local labels = { "labels.npy", samples.npy("'<U1'", "(1,)", "a\0\0\0") }
    local contents = samples.zip(
      labels,
      { "x.npy", samples.npy("'|u1'", "(2,)", "ab") },
      { "settings.npy", samples.npy("'|O'", "()", "\x80\4N.") },
      { "notes.txt", "hello" }
    )
    local arrays, metadata = tn.load(folder:write("x.npz", contents))
    expect.equal(arrays.x, { 97, 98 })
    assert.same({ "x" }, { (next(arrays)), (next(arrays, "x")) })
    assert.is_nil(arrays.absent)
    for name, cause in pairs({ labels = "strings", settings = "pickled", ["notes.txt"] = "not a .npy array" }) do
      assert.matches(cause, metadata.skipped[name])
      expect.raises(function() return arrays[name] end, "x.npz", name, cause)
    end
    refuses(folder, "x.npz", samples.zip(labels), "labels", "strings")
  end)

  it("expand only up to a limit", function()
    local folder <close> = program.folder()
    tn.save(folder.path .. "/x.npz", { a = tn.zeros(1 << 16) }, { compress = true })
    expect.raises(function() tn.load(folder.path .. "/x.npz", { max_bytes = 1 << 18 }) end, "max_bytes")
    refuses(
      folder,
      "x.npz",
      samples.zip({ "a.npy", ("\0"):rep(1100000), method = 8, size = 1130000000 }),
      "over the limit"
    )
  end)
end)

describe("shards", function()
  local tensors = { a = tn.randn(10), b = tn.randn(10), c = tn.randn(1000) }

  it("round-trip, and replace those of the last save", function()
    local folder <close> = program.folder()
    local path = folder.path .. "/" .. INDEX
    tn.save(path, tensors, { shard_bytes = 80 })
    assert.equal("m-00001-of-00002.safetensors\nm-00002-of-00002.safetensors\n" .. INDEX .. "\n", folder:list())
    tn.save(path, tensors, { shard_bytes = 80, metadata = { step = "2" } })
    assert.equal(2, select(2, folder:list():gsub("%-of%-", "")))
    local loaded, metadata = tn.load(path, { mmap = true })
    assert.same({ step = "2" }, metadata)
    for name, tensor in pairs(tensors) do
      expect.equal(loaded[name], tensor)
    end
  end)

  it("must lie in the index's folder, and hold what it says", function()
    local folder <close> = program.folder()
    tn.save(folder.path .. "/one.safetensors", { b = tn.ones(1) })
    folder:write("pointer", "version https://git-lfs.github.com/spec/v1\n")
    for shard, cause in pairs({
      ["../one.safetensors"] = "index's folder",
      [folder.path .. "/one.safetensors"] = "index's folder",
      ["one.safetensors"] = "lacks 'a'",
      [INDEX] = "not a safetensors file",
      absent = "No such file",
      pointer = "Git LFS",
    }) do
      refuses(folder, INDEX, ('{"weight_map": {"a": "%s"}}'):format(shard), shard, cause)
    end
    refuses(folder, "config.json", '{"layers": 2}', "no weight_map")
  end)
end)

describe("any format", function()
  local image = (tn.rand(64, 64) * 255):byte()
  local VALUES =
    { npy = image, png = image, jpg = image, csv = image, npz = { x = image }, safetensors = { x = image } }

  it("is known by its content, whatever the name says", function()
    local folder <close> = program.folder()
    for ending, value in pairs(VALUES) do
      tn.save(folder.path .. "/x." .. ending, value)
      for other in pairs(VALUES) do
        local loaded = tn.load(folder:write("y." .. other, folder:read("x." .. ending)))
        assert.equal(64 * 64, (tn.is_tensor(loaded) and loaded or loaded.x):numel())
      end
    end
    refuses(folder, "x.jpg", "\0\0\0\24ftypheic", "HEIC")
    refuses(folder, "x.csv", "<html><body>404, not found</body></html>", "HTML")
    refuses(folder, "x.csv", "\x1F\x8B\8", "gzip")
    refuses(folder, "x.npy", "Entry not found", "text that starts 'Entry not found'")
    refuses(folder, "x.csv", "version https://git-lfs.github.com/spec/v1\n", "Git LFS")
  end)

  it("shows a file's text in a message as one line that cannot steer a terminal", function()
    local folder <close> = program.folder()
    local text, escaped = "é\27[2J\127\u{9B}\u{202E}\x9B", "é\\x1B[2J\\x7F\\xC2\\x9B\\xE2\\x80\\xAE\\x9B"
    for _, contents in ipairs({
      "a,b\n1," .. text,
      "1," .. text .. "\n2,3",
      samples.npy("'" .. text .. "'", "()"),
      samples.zip({ text, "" }),
      ('{"weight_map": {"a": "%s"}}'):format(text),
    }) do
      expect.raises(function() tn.load(folder:write("x.csv", contents)) end, escaped)
    end
    local _, message = pcall(tn.load, folder:write("x.npz", samples.zip({ ("x"):rep(60000), "" })))
    assert.is_true(#message < 1000)
    refuses(folder, "x.csv", "a,b\n1,\2", "control character 2")
  end)

  it("obeys limits on time and memory, and leaves nothing behind", function()
    local folder <close> = program.folder()
    local vm <close> = require("spec.support.sandbox").open(false)
    local function used_after(script, seconds, bytes, wanted)
      local status, message = vm:run("local tn = require('tenon') " .. script, seconds, bytes)
      assert.equal(wanted, status, message)
      return vm:used()
    end
    used_after("image = (tn.rand(700, 700) * 255):byte()", 0, 0, "ok")
    for name, value in pairs({ png = "image", jpg = "image", csv = "image", npz = "{ x = image }, { compress = true }" }) do
      local path = folder.path .. "/x." .. name
      local save, load = ("tn.save(%q, %s)"):format(path, value), ("tn.load(%q)"):format(path)
      local used, files = used_after(save .. load, 0, 0, "ok"), folder:list()
      assert.near(used, used_after("while true do " .. save .. " end", 0.01, 0, "timed out"), 50000)
      assert.near(used, used_after("while true do " .. load .. " end", 0.01, 0, "timed out"), 50000)
      assert.near(used, used_after(load, 0, used + 200000, "no memory"), 50000)
      assert.equal(files, folder:list())
    end
  end)

  it("names the package of a library that cannot be loaded #unemulated", function()
    local folder <close> = program.folder()
    folder:write("libpng16.so.16", "not a library")
    local script = ("tn.save(%q, tn.zeros(2, 2))"):format(folder.path .. "/x.png")
    local output = program.run({ "-e", script, prefix = "LD_LIBRARY_PATH=" .. program.quote(folder.path) })
    assert.matches("cannot save .*needs the package libpng16%-16", output)
    assert.equal("libpng16.so.16\n", folder:list())
  end)

  it("refuses options and values that it has no use for", function()
    local folder <close> = program.folder()
    local path = folder.path .. "/" .. ("x"):rep(250) .. ".npy"
    tn.save(path, image)
    expect.raises(function() tn.load(path, { dtype = "float32" }) end, ".npy file", "unknown option 'dtype'")
    expect.raises(function() tn.save(path, image, { metadata = {} }) end, "unknown option 'metadata'")
    expect.raises(function() tn.save(path, { x = image }) end, "one tensor")
    expect.raises(function() tn.save(path, image:to("bfloat16")) end, "NumPy has no bfloat16")
    expect.raises(function() tn.save(folder.path .. "/x.pt", image) end, "must end in")
  end)
end)
