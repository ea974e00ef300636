local expect = require("spec.support.expect")
local json = require("dkjson")
local tiny = require("spec.support.tiny_llama")
local tn = require("tenon")

local linear = require("llama.linear")
local Model = require("llama.model")
local perplexity = require("llama.perplexity")
local quantise = require("llama.quantise")

local function some_ids(count) return tn.randint(268, { count }, { generator = tn.Generator(count) }):totable() end

local function all_logits(model, ids) return model:logits(model:advance(model:new_cache(), ids)) end

--- The same network as its paper has it: in float64, with no cache, and on the weights as they are saved.
local function plain_logits(ids)
  local weights, count = tiny.weights(), #ids
  local function weight(name) return weights[name .. ".weight"]:double() end
  local function norm(x, name) return x * ((x * x):mean(-1, true) + 1e-6):rsqrt() * weight(name) end
  local angles = tn.arange(count):double():outer(1e4 ^ (-tn.arange(8):double() / 8))
  local function rotated(x)
    local a, b = x["..., :8"], x["..., 8:"]
    return tn.cat({ a * angles:cos() - b * angles:sin(), b * angles:cos() + a * angles:sin() }, -1)
  end
  local x, future = weight("model.embed_tokens")[tn.tensor(ids)], tn.full({ count, count }, -math.huge):triu(1)
  for i = 0, 1 do
    local layer = ("model.layers.%d."):format(i)
    local function apply(name, input) return input:mm(weight(layer .. name .. "_proj").T) end
    local normed = norm(x, layer .. "input_layernorm")
    local function heads(name, repeats)
      return apply("self_attn." .. name, normed):view(count, -1, 16):transpose(0, 1):repeat_interleave(repeats, 0)
    end
    local scores = rotated(heads("q", 1)):bmm(rotated(heads("k", 2)).mT) / 4 + future
    x = x + apply("self_attn.o", scores:softmax(-1):bmm(heads("v", 2)):transpose(0, 1):flatten(1))
    normed = norm(x, layer .. "post_attention_layernorm")
    x = x + apply("mlp.down", apply("mlp.gate", normed):silu() * apply("mlp.up", normed))
  end
  return norm(x, "model.norm"):mm(weight("lm_head").T)
end

local function relative_error(got, wanted) return ((got - wanted):std() / wanted:std()):item() end

describe("the Llama model", function()
  local folder

  setup(function() folder = tiny.folder() end)
  teardown(function() folder:__close() end)

  it("gives the logits of the plain network, as nearly as each precision allows", function()
    local ids = some_ids(20)
    local wanted = plain_logits(ids)
    for precision, bound in pairs({ float32 = 1e-5, bfloat16 = 2e-2, int4 = 0.5 }) do
      local distance = relative_error(all_logits(Model.load(folder.path, { precision = precision }), ids), wanted)
      assert(distance < bound and distance > bound / 100, precision .. " is off by " .. distance)
    end
  end)

  it("decodes from its cache as from the whole text, while the cache grows and after it is cut", function()
    -- Beside int4 weights the cache is float16, where the last bit of a sum can decide a rounding.
    for precision, tolerance in pairs({ float32 = 1e-4, int4 = 1e-2 }) do
      local model, ids = Model.load(folder.path, { precision = precision }), some_ids(520)
      local wanted, cache = all_logits(model, ids), model:new_cache()
      expect.close(model:forward(cache, { table.unpack(ids, 1, 505) }), wanted[504], tolerance)
      for i = 506, 520 do
        expect.close(model:forward(cache, { ids[i] }), wanted[i - 1], tolerance)
      end
      cache:truncate(3)
      expect.close(model:forward(cache, { ids[4], ids[5] }), wanted[4], tolerance)
    end
  end)

  it("compiles one layer once for each capacity of the cache", function()
    local compilations = 0
    tn.register_backend("llama_counter", {
      compile = function(_, graph)
        compilations = compilations + (tostring(graph):find("attention") and 1 or 0)
        return tn.backend("cpu"):compile(graph)
      end,
    })
    tn.set_default_backend("llama_counter")
    finally(function() tn.set_default_backend("cpu") end)
    local model = Model.load(folder.path)
    local cache = model:new_cache()
    for _, id in ipairs(some_ids(520)) do
      model:forward(cache, { id })
    end
    assert.same({ 3, 1024 }, { compilations, cache.capacity })
  end)

  it("rounds with most care the weights that large inputs multiply", function()
    tn.manual_seed(1)
    local weight, sizes = tn.randn(500, 128), tn.where((tn.arange(128) % 32):eq(5), 30.0, 1.0)
    weight[0], weight[1] = 0, 0.5
    local x = tn.randn(50, 128) * sizes
    local function error_after(sample, activations)
      local layer = linear.new(weight, { precision = "int4", activations = activations })
      linear.apply(layer, sample)
      expect.close(linear.apply(layer, tn.ones(128))[":2"], { 0, 64 }, 1e-3)
      return relative_error(linear.apply(layer, x), tn.linear(x, weight))
    end
    local blind, fitted = error_after(tn.randn(50, 128)), error_after(tn.randn(50, 128) * sizes)
    assert.is_true(blind < 0.1 and fitted < blind / 2)
    assert.is_true(error_after(tn.randn(50, 128) * sizes, "int8") < blind * 0.6)
  end)

  it("measures perplexity over every token but the first", function()
    local ids = some_ids(300)
    local loss = tn.cross_entropy_loss(plain_logits(ids)[":-1"], tn.tensor(ids)["1:"])
    expect.close(loss:exp(), perplexity(Model.load(folder.path), ids), 1e-5)
  end)

  it("prefers one file to an index that an earlier save left", function()
    local saved_twice <close> = tiny.folder()
    tn.save(saved_twice.path .. "/model.safetensors.index.json", { old = tn.ones(1) })
    expect.equal(all_logits(Model.load(saved_twice.path), { 5, 6 }), all_logits(Model.load(folder.path), { 5, 6 }))
  end)

  it("reads sharded weights, and tied embeddings", function()
    local weights, shards, map = tiny.weights(), { {}, {} }, {}
    weights["lm_head.weight"] = nil
    for name, tensor in pairs(weights) do
      shards[#name % 2 + 1][name], map[name] = tensor, (#name % 2 + 1) .. ".safetensors"
    end
    local tied <close> = tiny.folder({ tie_word_embeddings = true })
    os.remove(tied.path .. "/model.safetensors")
    for i, shard in ipairs(shards) do
      tn.save(("%s/%d.safetensors"):format(tied.path, i), shard)
    end
    tied:write("model.safetensors.index.json", json.encode({ weight_map = map }))
    local whole = Model.load(folder.path)
    whole.head = linear.new(weights["model.embed_tokens.weight"], {})
    expect.equal(all_logits(Model.load(tied.path), { 5, 6 }), all_logits(whole, { 5, 6 }))
  end)

  it("keeps no more of the file than the embeddings", function()
    local load, mapped = tn.load, setmetatable({}, { __mode = "k" })
    local function loading(...)
      local tensors = load(...)
      for name, tensor in pairs(tensors) do
        mapped[tensor] = name
      end
      return tensors
    end
    local function count_held(pattern)
      local count = 0
      for _, name in pairs(mapped) do
        count = count + (name:find(pattern) and 1 or 0)
      end
      return count
    end
    tn.load = loading
    finally(function() tn.load = load end)
    local held = {}
    local model = Model.load(folder.path, { precision = "int4" }, function()
      collectgarbage() -- a weak key outlasts its finalizer by one cycle
      held[#held + 1] = count_held("layers")
    end)
    assert.same({ 9, 0, 0 }, held)
    assert.same({ 1, "model.embed_tokens.weight" }, { count_held("."), mapped[model.embeddings] })
  end)

  it("says what it cannot run", function()
    local changed <close> = tiny.folder()
    for message, changes in pairs({
      ["model_type is gpt2"] = { model_type = "gpt2" },
      ["attention_bias is true"] = { attention_bias = true },
      ["is_causal is false"] = { is_causal = false },
      ["linear rope scaling"] = { rope_scaling = { type = "linear" }, rope_parameters = { rope_type = "default" } },
      ["partial_rotary_factor is 0.5"] = { rope_scaling = { rope_type = "llama3" }, partial_rotary_factor = 0.5 },
      ["yarn rope scaling is not supported"] = { rope_scaling = { rope_type = "yarn" } },
      ["low_freq_factor must be"] = { rope_scaling = { rope_type = "llama3" } },
      ["hidden_size must be a positive integer"] = { hidden_size = "wide" },
      ["3 key heads must divide"] = { num_key_value_heads = 3 },
      ["no weight called model.layers.2."] = { num_hidden_layers = 3 },
      ["[128, 64], but config.json calls for floats of [96, 64]"] = { intermediate_size = 96 },
    }) do
      tiny.write_config(changed, changes)
      expect.raises(function() Model.load(changed.path) end, changed.path, message)
    end
    changed:write("config.json", "{")
    expect.raises(function() Model.load(changed.path) end, "config.json is not a JSON object")
    expect.raises(function() Model.load(folder.path, { precision = "int8" }) end, "not int8")
    expect.raises(function() quantise.to_int4(tn.ones(4, 40), tn.ones(1, 40), 32) end, "multiple of 32", "40")
    local model = Model.load(folder.path)
    local cache = model:new_cache()
    expect.raises(function() model:forward(cache, some_ids(2049)) end, "2049 tokens", "context of 2048")
    assert.equal(0, #cache.ids)
  end)
end)
