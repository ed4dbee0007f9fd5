{
  global: PyInit_weft_rings;
  local: *;
};
