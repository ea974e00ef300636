std = "lua54"
max_line_length = 120
exclude_files = { "build/" }
ignore = { "211/_" }
files["spec"] = { std = "+busted" }
