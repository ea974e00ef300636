-- Writes the folder of a tiny Llama with random weights.
local json = require("dkjson")
local program = require("spec.support.program")
local tn = require("tenon")

package.path = "examples/?.lua;" .. package.path

local tiny = {}

local MERGES = { "h e", "l l", "he ll", "hell o", "Ġ w", "Ġ Ġ", "a a", "1 2", "Ã ©" }

--- Token n is the byte n, and the merges and then the added tokens follow.
tiny.HELLO, tiny.SPACE_W, tiny.TWO_SPACES, tiny.AA, tiny.E_ACUTE = 259, 260, 261, 262, 264
tiny.OPEN, tiny.CLOSE, tiny.LITERAL = 265, 266, 267

local function overridden(fields, changes)
  for name, value in pairs(changes or {}) do
    fields[name] = value
  end
  return fields
end

function tiny.write_tokenizer(folder, changes)
  local vocab = {}
  for byte = 0, 255 do
    local moved = byte <= 0x20 and byte or byte >= 0x7F and byte <= 0xA0 and byte - 0x5E or byte == 0xAD and 0x43
    vocab[utf8.char(moved and 0x100 + moved or byte)] = byte
  end
  for i, pair in ipairs(MERGES) do
    vocab[pair:gsub(" ", "")] = 255 + i
  end
  local fields = {
    model = { type = "BPE", vocab = vocab, merges = MERGES },
    pre_tokenizer = {
      type = "Sequence",
      pretokenizers = { { type = "Digits", individual_digits = true }, { type = "ByteLevel" } },
    },
    added_tokens = {
      { id = tiny.OPEN, content = "<|im_start|>", special = true },
      { id = tiny.CLOSE, content = "<|im_end|>", special = true },
      { id = tiny.LITERAL, content = "[x]" },
    },
  }
  return folder:write("tokenizer.json", json.encode(overridden(fields, changes)))
end

function tiny.write_config(folder, changes)
  local fields = {
    num_hidden_layers = 2,
    hidden_size = 64,
    intermediate_size = 128,
    num_attention_heads = 4,
    num_key_value_heads = 2,
    vocab_size = 268,
    max_position_embeddings = 2048,
  }
  folder:write("config.json", json.encode(overridden(fields, changes)))
end

function tiny.weights()
  local options, weights = { generator = tn.Generator(1) }, {}
  local function add(name, rows, columns)
    local values = tn.randn({ rows, columns }, options)
    weights[name .. ".weight"] = (columns and values / math.sqrt(columns) or 1 + values / 8):to("bfloat16")
  end
  add("model.embed_tokens", 268, 64)
  add("lm_head", 268, 64)
  add("model.norm", 64)
  for i = 0, 1 do
    local layer = ("model.layers.%d."):format(i)
    add(layer .. "input_layernorm", 64)
    add(layer .. "self_attn.q_proj", 64, 64)
    add(layer .. "self_attn.k_proj", 32, 64)
    add(layer .. "self_attn.v_proj", 32, 64)
    add(layer .. "self_attn.o_proj", 64, 64)
    add(layer .. "post_attention_layernorm", 64)
    add(layer .. "mlp.gate_proj", 128, 64)
    add(layer .. "mlp.up_proj", 128, 64)
    add(layer .. "mlp.down_proj", 64, 128)
  end
  return weights
end

--- For `local folder <close> = tiny.folder()`. `changes` are to its config.
function tiny.folder(changes)
  local folder = program.folder()
  tiny.write_config(folder, changes)
  tiny.write_tokenizer(folder)
  folder:write("chat_template.jinja", "{{ '<|im_start|>system\\nHi<|im_end|>' }} {{ '<|im_start|>assistant\\n' }}")
  tn.save(folder.path .. "/model.safetensors", tiny.weights())
  return folder
end

return tiny
