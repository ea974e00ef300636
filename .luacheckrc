std = "lua54"
max_line_length = false -- StyLua sets the width
exclude_files = { "build/" }
ignore = { "211/_" }
files["spec"] = { std = "+busted" }
