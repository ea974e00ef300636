local metadata = {}
function metadata.current() return {} end
return metadata
