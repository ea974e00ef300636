-- Builds the bytes of files, to hold what Tenon itself never writes.
local samples = {}

function samples.npy(descr, shape, data, is_fortran)
  local dict = "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n"
  return "\x93NUMPY\1\0"
    .. string.pack("<s2", dict:format(descr, is_fortran and "True" or "False", shape))
    .. (data or "")
end

local function crc32(bytes)
  local crc = 0xFFFFFFFF
  for i = 1, #bytes do
    crc = crc ~ bytes:byte(i)
    for _ = 1, 8 do
      crc = crc >> 1 ~ 0xEDB88320 * (crc & 1)
    end
  end
  return crc ~ 0xFFFFFFFF
end

--- Each member is a name and its bytes, and may give a false `method`, `size`, `flags`, `offset` or `checksum`.
function samples.zip(...)
  local body, directory = "", ""
  for _, member in ipairs({ ... }) do
    local name, data = member[1], member[2]
    local fields = string.pack("<I2I2I2I4", 20, member.flags or 0, member.method or 0, 0)
      .. string.pack("<I4I4I4I2I2", member.checksum or crc32(data), #data, member.size or #data, #name, 0)
    directory = directory .. "PK\1\2\20\0" .. fields .. string.pack("<I6I4I4", 0, 0, member.offset or #body) .. name
    body = body .. "PK\3\4" .. fields .. name .. data
  end
  local count = select("#", ...)
  return body .. directory .. string.pack("<c4I4I2I2I4I4I2", "PK\5\6", 0, count, count, #directory, #body, 0)
end

function samples.png_chunk(kind, data)
  return string.pack(">I4", #data) .. kind .. data .. string.pack(">I4", crc32(kind .. data))
end

--- `rows` holds each row's filter byte and pixels, and goes in uncompressed. `image.chunks` come before it.
function samples.png(image, rows)
  local low, high = 1, 0
  for i = 1, #rows do
    low = (low + rows:byte(i)) % 65521
    high = (high + low) % 65521
  end
  local stream = string.pack("<c3I2I2", "\x78\1\1", #rows, ~#rows & 0xFFFF) .. rows .. string.pack(">I2I2", high, low)
  local header =
    string.pack(">I4I4BBxxB", image.width, image.height, image.depth or 8, image.colour or 0, image.interlace or 0)
  return "\x89PNG\r\n\26\n"
    .. samples.png_chunk("IHDR", header)
    .. (image.chunks or "")
    .. samples.png_chunk("IDAT", stream)
    .. samples.png_chunk("IEND", "")
end

--- `order` is "<" or ">".
function samples.exif(orientation, order)
  local entries = string.pack(order .. "I2I2I4I4 I2I2I4I2xx", 0x100, 4, 1, 7, 0x112, 3, 1, orientation)
  return (order == "<" and "II*\0" or "MM\0*") .. string.pack(order .. "I4I2", 8, 2) .. entries .. "\0\0\0\0"
end

function samples.jpeg_with_exif(jpeg, exif)
  return jpeg:sub(1, 2) .. "\xFF\xE1" .. string.pack(">I2", #exif + 8) .. "Exif\0\0" .. exif .. jpeg:sub(3)
end

return samples
