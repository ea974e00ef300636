local expect = require("spec.support.expect")
local program = require("spec.support.program")
local samples = require("spec.support.file_samples")
local tn = require("tenon")

describe("images", function()
  it("round-trip as PNG, with 1 to 4 channels of 8 or 16 bits", function()
    local folder <close> = program.folder()
    for dtype, top in pairs({ uint8 = 255, uint16 = 65535 }) do
      for channels = 1, 4 do
        local image = (tn.rand(channels, 9, 31) * top):to(dtype):permute(1, 2, 0)
        tn.save(folder.path .. "/x.png", image)
        expect.equal(tn.load(folder.path .. "/x.png"), image, dtype)
      end
    end
  end)

  it("come close as JPEG, and closer at a higher quality", function()
    local folder <close> = program.folder()
    local image = (tn.arange(48):reshape(48, 1, 1) * tn.tensor({ 1, 2, 3 }) + tn.arange(40):reshape(40, 1)):byte()
    local function error_at(quality)
      tn.save(folder.path .. "/x.jpg", image, { quality = quality })
      return (tn.load(folder.path .. "/x.jpg"):float() - image):abs():mean():item()
    end
    assert.is_true(error_at(95) < 1.5 and error_at(95) < error_at(10))
  end)

  it("are saved from bools, and from floats in 0 to 1", function()
    local folder <close> = program.folder()
    local path = folder.path .. "/x.png"
    tn.save(path, tn.tensor({ { 0, 0.2, 1 } }):half())
    expect.equal(tn.load(path), tn.tensor({ { { 0 }, { 51 }, { 255 } } }), "uint8")
    tn.save(path, tn.tensor({ { true, false } }))
    expect.equal(tn.load(path), { 255, 0 })
    expect.raises(function() tn.save(path, tn.tensor({ { 0, 255.0 } })) end, "from 0 to 255")
    expect.raises(function() tn.save(path, tn.tensor({ { 0, 0 / 0 } })) end, "nan")
    expect.raises(function() tn.save(path, tn.zeros(3, 8, 8)) end, "permute")
    expect.raises(function() tn.save(path, tn.zeros(0, 8)) end, "[0, 8]")
    expect.raises(function() tn.save(path, tn.zeros(2, 2):long()) end, "int64")
    expect.raises(function() tn.save(folder.path .. "/x.jpg", tn.zeros(2, 2, 4)) end, "1 or 3")
  end)

  it("may have palettes, transparency, few bits, or interlacing", function()
    local folder <close> = program.folder()
    local function load(image, rows) return tn.load(folder:write("x.png", samples.png(image, rows))) end
    local palette = samples.png_chunk("PLTE", "\1\2\3\4\5\6")
    expect.equal(load({ width = 2, height = 1, colour = 3, chunks = palette }, "\0\1\0"), { 4, 5, 6, 1, 2, 3 })
    palette = palette .. samples.png_chunk("tRNS", "\9")
    expect.equal(load({ width = 2, height = 1, colour = 3, chunks = palette }, "\0\1\0"), { 4, 5, 6, 255, 1, 2, 3, 9 })
    expect.equal(load({ width = 3, height = 1, depth = 1 }, "\0\xA0"), { 255, 0, 255 })
    expect.equal(load({ width = 1, height = 1, depth = 16 }, "\0\1\2"), { 258 }, "uint16")
    expect.equal(load({ width = 2, height = 2, interlace = 1 }, "\0\1\0\2\0\3\4"), { 1, 2, 3, 4 })
  end)

  it("are turned upright as their EXIF block says", function()
    local folder <close> = program.folder()
    local upright = { "123456", "321654", "654321", "456123", "142536", "415263", "635241", "362514" }
    for orientation, pixels in ipairs(upright) do
      local chunks = samples.png_chunk("eXIf", samples.exif(orientation, orientation % 2 == 0 and "<" or ">"))
      local path = folder:write("x.png", samples.png({ width = 3, height = 2, chunks = chunks }, "\000123\000456"))
      assert.equal(pixels, tn.load(path):tobytes())
      assert.equal("123456", tn.load(path, { upright = false }):tobytes())
    end
    tn.save(folder.path .. "/x.jpg", tn.zeros(2, 3))
    local exif = samples.exif(6, ">")
    for length = 0, #exif do
      local path = folder:write("y.jpg", samples.jpeg_with_exif(folder:read("x.jpg"), exif:sub(1, length)))
      expect.shape(tn.load(path), length >= #exif - 4 and { 3, 2, 1 } or { 2, 3, 1 })
    end
  end)

  it("that are cut short or claim too much are refused, and nothing is printed", function()
    local folder <close> = program.folder()
    tn.save(folder.path .. "/x.jpg", tn.rand(64, 64))
    tn.save(folder.path .. "/x.png", tn.rand(64, 64))
    local jpeg, png = folder:read("x.jpg"), folder:read("x.png")
    local padding = samples.png_chunk("paDd", (" "):rep(300000))
    for contents, cause in pairs({
      [jpeg:sub(1, -500)] = "truncated",
      [png:sub(1, -500)] = "truncated",
      [jpeg:sub(1, -500) .. "\xFF\xD9"] = "damaged",
      [png:sub(1, 99) .. "xxxx" .. png:sub(104)] = "not valid",
      [jpeg:gsub("\8\0\64\0\64", "\8\xF0\0\xF0\0")] = "cannot hold 61440 by 61440",
      [samples.png({ width = 0x7FFFFFFF, height = 0x7FFFFFFF }, "")] = "cannot hold",
      [samples.png({ width = 45000, height = 45000, depth = 1, chunks = padding }, "")] = "over the limit",
    }) do
      local output =
        program.run({ "-e", ("print(select(2, pcall(tn.load, %q)))"):format(folder:write("bad", contents)) })
      assert.matches("^[^\n]*cannot load [^\n]*" .. cause .. "[^\n]*\n$", output)
    end
  end)
end)
