-- The `aten` library, by family.
require("ops.aten.arithmetic")
require("ops.aten.bitwise")
require("ops.aten.comparisons")
require("ops.aten.conversion")
require("ops.aten.factories")
require("ops.aten.joining")
require("ops.aten.reductions")
require("ops.aten.views")
