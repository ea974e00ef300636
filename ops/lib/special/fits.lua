-- Written by tools/fit_special_functions.py; do not edit. Each function is a piecewise polynomial.
-- stylua: ignore start
local fits = {}

--- J0(x), by x^2, from 0 to 64
function fits.j0_near(x)
  local u = (x - 32.0) * 0.03125
  local w, odd, even = u * u, -1.1382224373024272e-14, 4.0037632815796753e-13
  odd, even = odd * w - 1.2384637259147907e-11, even * w + 3.3634475788173604e-10
  odd, even = odd * w - 7.915407738245845e-09, even * w + 1.5956109104549218e-07
  odd, even = odd * w - 2.7177491450236107e-06, even * w + 3.8473197855944365e-05
  odd, even = odd * w - 0.00044354592247272207, even * w + 0.004058078989140991
  odd, even = odd * w - 0.028472718610869575, even * w + 0.14598884856759264
  odd, even = odd * w - 0.507468045847102, even * w + 1.0383794611437211
  odd, even = odd * w - 0.808088807669687, even * w - 0.6484692830871837
  odd, even = odd * w + 0.9303012472958572, even * w + 0.04582966485981377
  return odd * u + even
end

--- (Y0(x) - 2 / pi log(x) J0(x)), by x^2, from 0 to 64
function fits.y0_near(x)
  if x < 16 then
    local u = (x - 8.0) * 0.125
    local w, odd, even = u * u, 3.829615659262643e-16, -3.123848051751221e-14
    odd, even = odd * w + 2.159878208106449e-12, even * w - 1.248063543701552e-10
    odd, even = odd * w + 5.915437832035064e-09, even * w - 2.2485625169479852e-07
    odd, even = odd * w + 6.662166470627547e-06, even * w - 0.00014821419991201506
    odd, even = odd * w + 0.002351704961782377, even * w - 0.024660115465906546
    odd, even = odd * w + 0.15039648994000787, even * w - 0.40369710826422894
    odd, even = odd * w + 0.050927688205595026, even * w + 0.5583839189939036
    return odd * u + even
  end
  local u = (x - 40.0) * 0.041666666666666664
  local w, odd, even = u * u, 3.1480531876434936e-13, -1.1057483976561285e-11
  odd, even = odd * w + 3.341185673389495e-10, even * w - 8.630195050690377e-09
  odd, even = odd * w + 1.8717584286573265e-07, even * w - 3.3460866163931103e-06
  odd, even = odd * w + 4.8159328858558824e-05, even * w - 0.0005409605893728847
  odd, even = odd * w + 0.004538391856590455, even * w - 0.026538285034130495
  odd, even = odd * w + 0.09464412177934606, even * w - 0.1325955979677346
  odd, even = odd * w - 0.2429003990004303, even * w + 0.8123701119119369
  odd, even = odd * w - 0.024966956966412036, even * w - 0.4877676018103802
  return odd * u + even
end

--- Hankel's P, by 1 / x^2, from 0 to 0.015625
function fits.p0_far(x)
  local u = (x - 0.0078125) * 128.0
  local w, odd, even = u * u, -1.0251790052831013e-13, 3.455012974455743e-13
  odd, even = odd * w - 1.0157485021065676e-12, even * w + 4.674289307624388e-12
  odd, even = odd * w - 2.491146535471666e-11, even * w + 1.550640953808597e-10
  odd, even = odd * w - 1.2121098178951377e-09, even * w + 1.2803747743828764e-08
  odd, even = odd * w - 2.0527448261170675e-07, even * w + 6.137416081283524e-06
  odd, even = odd * w - 0.0005363673192129672, even * w + 0.9994572757882519
  return odd * u + even
end

--- Hankel's Q times x, by 1 / x^2, from 0 to 0.015625
function fits.q0_far(x)
  local u = (x - 0.0078125) * 128.0
  local w, odd, even = u * u, 1.7159223662634758e-14, -4.0574096424030336e-14
  odd, even = odd * w + 3.750385225206321e-14, even * w - 1.3137515498826537e-13
  odd, even = odd * w + 5.570266801419967e-13, even * w - 1.873640743543296e-12
  odd, even = odd * w + 6.878054876576861e-12, even * w - 2.8707211071105146e-11
  odd, even = odd * w + 1.36265138876175e-10, even * w - 7.5763304988972e-10
  odd, even = odd * w + 5.146225268539058e-09, even * w - 4.534972837363434e-08
  odd, even = odd * w + 5.68497188761875e-07, even * w - 1.1817110661200976e-05
  odd, even = odd * w + 0.0005466519279475109, even * w - 0.12444091103610815
  return odd * u + even
end

--- I0(x), by x^2, from 0 to 64
function fits.i0_near(x)
  local u = x * 0.015625
  local w, odd, even = u * u, 3.6291930358143927e-09, 3.6409279919688255e-08
  odd, even = odd * w + 6.890695062333821e-07, even * w + 9.455436273024497e-06
  odd, even = odd * w + 0.00011617647340255414, even * w + 0.0012267486447337054
  odd, even = odd * w + 0.011041018946441949, even * w + 0.08349754512740387
  odd, even = odd * w + 0.5218597255327487, even * w + 2.641914838814142
  odd, even = odd * w + 10.56765936030207, even * w + 32.36345679008199
  odd, even = odd * w + 72.81777777778237, even * w + 113.77777777777744
  odd, even = odd * w + 113.77777777777779, even * w + 64.0
  odd, even = odd * w + 16.0, even * w + 1.0
  return odd * u + even
end

--- I0(x) exp(-x) sqrt(x), by 1 / x, from 0 to 0.125
function fits.i0_far(x)
  local u = (x - 0.0625) * 16.0
  local w, odd, even = u * u, -2.0260604287496793e-11, 9.365086892829343e-11
  odd, even = odd * w + 1.5279202695027498e-10, even * w - 6.633287112553249e-10
  odd, even = odd * w - 5.715843864213651e-10, even * w + 2.1968921378843734e-09
  odd, even = odd * w + 1.5200816953938937e-09, even * w - 4.575553424536962e-09
  odd, even = odd * w - 3.5059665308805554e-09, even * w + 6.560138746918725e-09
  odd, even = odd * w + 7.552583062124036e-09, even * w - 5.038106487904183e-09
  odd, even = odd * w - 1.340891754008996e-08, even * w - 6.849338188286458e-09
  odd, even = odd * w + 7.554691881248854e-09, even * w + 2.1566251453104287e-08
  odd, even = odd * w + 3.932584334552951e-08, even * w + 8.872034383314145e-08
  odd, even = odd * w + 2.9735985885673923e-07, even * w + 1.4838476651250266e-06
  odd, even = odd * w + 1.1143033790932038e-05, even * w + 0.00013621607438984735
  odd, even = odd * w + 0.0033605519836678614, even * w + 0.4021765094450081
  return odd * u + even
end

--- (K0(x) + log(x / 2) I0(x)), by x^2, from 0 to 4
function fits.k0_near(x)
  local u = (x - 2.0) * 0.5
  local w, odd, even = u * u, 3.518631515854722e-14, 5.452564662772586e-12
  odd, even = odd * w + 6.623013272794453e-10, even * w + 6.093361894172114e-08
  odd, even = odd * w + 4.054506619949891e-06, even * w + 0.0001828055582791554
  odd, even = odd * w + 0.005053392643196092, even * w + 0.07177701034240509
  odd, even = odd * w + 0.3404973210133806, even * w - 0.30362077291575545
  return odd * u + even
end

--- K0(x) exp(x) sqrt(x), by 1 / x, from 0 to 0.5
function fits.k0_far(x)
  local u = (x - 0.25) * 4.0
  local w, odd, even = u * u, -6.910453875670522e-11, 1.0926983537268724e-10
  odd, even = odd * w + 2.2137580975909798e-10, even * w - 3.119936129682099e-10
  odd, even = odd * w - 5.541051446065614e-10, even * w + 8.133913205464101e-10
  odd, even = odd * w + 1.7887095838475504e-10, even * w + 4.757544705776556e-11
  odd, even = odd * w - 1.9309444875845618e-09, even * w + 3.808399859919041e-09
  odd, even = odd * w - 7.28638090733767e-09, even * w + 1.7047535884249698e-08
  odd, even = odd * w - 4.133923052104385e-08, even * w + 1.02954317593912e-07
  odd, even = odd * w - 2.6890662472901614e-07, even * w + 7.427801232190096e-07
  odd, even = odd * w - 2.191177788015528e-06, even * w + 7.002245645755651e-06
  odd, even = odd * w - 2.4735204561466906e-05, even * w + 9.95605474202942e-05
  odd, even = odd * w - 0.0004797690567662314, even * w + 0.0030328918102753206
  odd, even = odd * w - 0.03107146182488952, even * w + 1.2185953385133905
  return odd * u + even
end

--- J1(x) / x, by x^2, from 0 to 64
function fits.j1_near(x)
  local u = (x - 32.0) * 0.03125
  local w, odd, even = u * u, -4.0045728425886457e-13, 1.1658972367678622e-11
  odd, even = odd * w - 2.943013798001659e-10, even * w + 6.431190177265836e-09
  odd, even = odd * w - 1.196708186787801e-07, even * w + 1.8684526037206013e-06
  odd, even = odd * w - 2.404574865968694e-05, even * w + 0.0002494945813597261
  odd, even = odd * w - 0.0020290394945705996, even * w + 0.012456814392263375
  odd, even = odd * w - 0.05474581821284722, even * w + 0.15858376432721838
  odd, even = odd * w - 0.2595948652859303, even * w + 0.15151665143806636
  odd, even = odd * w + 0.08105866038589796, even * w - 0.05814382795599107
  return odd * u + even
end

--- (Y1(x) - 2 / pi log(x) J1(x)) x, by x^2, from 0 to 64
function fits.y1_near(x)
  if x < 16 then
    local u = (x - 8.0) * 0.125
    local w, odd, even = u * u, -9.728081684100904e-15, 7.300825398097781e-13
    odd, even = odd * w - 4.607603200893259e-11, even * w + 2.407392109280805e-09
    odd, even = odd * w - 1.0195893268303007e-07, even * w + 3.411152690985481e-06
    odd, even = odd * w - 8.71832295415159e-05, even * w + 0.0016265516881050568
    odd, even = odd * w - 0.020733285795802383, even * w + 0.16208018202471824
    odd, even = odd * w - 0.6216804134658833, even * w + 0.40713243491402934
    odd, even = odd * w + 1.8732343663106699, even * w + 0.0232710272591771
    return odd * u + even
  end
  local u = (x - 40.0) * 0.041666666666666664
  local w, odd, even = u * u, -8.937201371245832e-12, 2.906618741222312e-10
  odd, even = odd * w - 8.06942810991509e-09, even * w + 1.8991005968440404e-07
  odd, even = odd * w - 3.71146751094303e-06, even * w + 5.892490726222313e-05
  odd, even = odd * w - 0.0007383062430842994, even * w + 0.007009088674085012
  odd, even = odd * w - 0.047303036595385865, even * w + 0.20092592699070153
  odd, even = odd * w - 0.36695247611675813, even * w - 0.6226692214576082
  odd, even = odd * w + 3.2374120739433994, even * w - 0.4851390997209573
  odd, even = odd * w - 5.609539026935659, even * w - 0.0624633098263015
  return odd * u + even
end

--- Hankel's P, by 1 / x^2, from 0 to 0.015625
function fits.p1_far(x)
  local u = (x - 0.0078125) * 128.0
  local w, odd, even = u * u, 1.0923713653079462e-13, -3.697244591244297e-13
  odd, even = odd * w + 1.0954826479277623e-12, even * w - 5.071495295696752e-12
  odd, even = odd * w + 2.72345126828134e-11, even * w - 1.7137279585997966e-10
  odd, even = odd * w + 1.3602969253877949e-09, even * w - 1.4708498448932155e-08
  odd, even = odd * w + 2.453676633366693e-07, even * w - 7.959694699684788e-06
  odd, even = odd * w + 0.0008988049416705183, even * w + 1.0009070262780821
  return odd * u + even
end

--- Hankel's Q times x, by 1 / x^2, from 0 to 0.015625
function fits.q1_far(x)
  local u = (x - 0.0078125) * 128.0
  local w, odd, even = u * u, -1.0759215471978615e-13, 2.8960940831153833e-13
  odd, even = odd * w - 4.91574062967655e-13, even * w + 1.796964474573459e-12
  odd, even = odd * w - 7.465104477698295e-12, even * w + 3.1143942213346517e-11
  odd, even = odd * w - 1.4816588916791194e-10, even * w + 8.315586321594619e-10
  odd, even = odd * w - 5.720890888840857e-09, even * w + 5.136106815451932e-08
  odd, even = odd * w - 6.633568561050814e-07, even * w + 1.4569614809339924e-05
  odd, even = odd * w - 0.0007697167057643706, even * w + 0.3742149922195918
  return odd * u + even
end

--- I1(x) / x, by x^2, from 0 to 64
function fits.i1_near(x)
  local u = x * 0.015625
  local w, odd, even = u * u, 3.3634868403857223e-08, 2.670429081612229e-07
  odd, even = odd * w + 4.2583740607253695e-06, even * w + 4.702014543750919e-05
  odd, even = odd * w + 0.00046021131154359005, even * w + 0.003795216489082557
  odd, even = odd * w + 0.026093055523606808, even * w + 0.1467730188272614
  odd, even = odd * w + 0.660478718111503, even * w + 2.3116754833250175
  odd, even = odd * w + 6.068148148389495, even * w + 11.377777777755087
  odd, even = odd * w + 14.222222222223511, even * w + 10.666666666666629
  odd, even = odd * w + 4.000000000000001, even * w + 0.5
  return odd * u + even
end

--- I1(x) exp(-x) sqrt(x), by 1 / x, from 0 to 0.125
function fits.i1_far(x)
  local u = (x - 0.0625) * 16.0
  local w, odd, even = u * u, 1.851511882894619e-11, -9.75239720414957e-11
  odd, even = odd * w - 1.4011625179822362e-10, even * w + 6.917089294200099e-10
  odd, even = odd * w + 5.29562544117366e-10, even * w - 2.297004161886704e-09
  odd, even = odd * w - 1.43872505330578e-09, even * w + 4.810597405091974e-09
  odd, even = odd * w + 3.426234149009206e-09, even * w - 6.983839624897569e-09
  odd, even = odd * w - 7.642394134364322e-09, even * w + 5.593370101791528e-09
  odd, even = odd * w + 1.4034238782067446e-08, even * w + 6.84013899770664e-09
  odd, even = odd * w - 8.42776609373524e-09, even * w - 2.3392503748018515e-08
  odd, even = odd * w - 4.312917729178348e-08, even * w - 1.0001095659636541e-07
  odd, even = odd * w - 3.483855761044295e-07, even * w - 1.8349102358955385e-06
  odd, even = odd * w - 1.5038547200567216e-05, even * w - 0.0002192357638317243
  odd, even = odd * w - 0.009749577193235737, even * w + 0.38939845902587233
  return odd * u + even
end

--- (K1(x) - log(x / 2) I1(x)) x, by x^2, from 0 to 4
function fits.k1_near(x)
  local u = (x - 2.0) * 0.5
  local w, odd, even = u * u, -6.214271617329577e-13, -8.533634168575142e-11
  odd, even = odd * w - 9.032127501740678e-09, even * w - 7.081133691517408e-07
  odd, even = odd * w - 3.891869064371633e-05, even * w - 0.001383168846618116
  odd, even = odd * w - 0.02785423521977184, even * w - 0.2438385288677433
  odd, even = odd * w - 0.3322409552403131, even * w + 0.8850882877295894
  return odd * u + even
end

--- K1(x) exp(x) sqrt(x), by 1 / x, from 0 to 0.5
function fits.k1_far(x)
  local u = (x - 0.25) * 4.0
  local w, odd, even = u * u, 7.524795486353889e-11, -1.1931668393112148e-10
  odd, even = odd * w - 2.399376595899435e-10, even * w + 3.3867804167807946e-10
  odd, even = odd * w + 6.042482293782766e-10, even * w - 8.908596710923891e-10
  odd, even = odd * w - 1.7982138496173995e-10, even * w - 8.336227195991646e-11
  odd, even = odd * w + 2.1757782025837085e-09, even * w - 4.331939985658627e-09
  odd, even = odd * w + 8.409387565361774e-09, even * w - 1.9817577141591116e-08
  odd, even = odd * w + 4.846195220009186e-08, even * w - 1.2203186351938403e-07
  odd, even = odd * w + 3.2298119177151824e-07, even * w - 9.067087633371393e-07
  odd, even = odd * w + 2.730041433569803e-06, even * w - 8.961207387750025e-06
  odd, even = odd * w + 3.284386555825453e-05, even * w - 0.00013959021956272223
  odd, even = odd * w + 0.0007357241549081501, even * w - 0.005566729880074588
  odd, even = odd * w + 0.10334973775386523, even * w + 1.363151890371342
  return odd * u + even
end

--- Ai(x), from -6 to 2
function fits.airy_near(x)
  if x < -3 then
    local u = (x + 4.5) * 0.6666666666666666
    local w, odd, even = u * u, 1.2826657194120964e-10, -2.113769339316022e-09
    odd, even = odd * w + 3.6390450375902905e-09, even * w + 4.3318836471903614e-08
    odd, even = odd * w - 2.113541134825018e-07, even * w - 2.112732458013982e-07
    odd, even = odd * w + 4.35705035657839e-06, even * w - 8.307102936785477e-06
    odd, even = odd * w - 4.4215331918552196e-05, even * w + 0.00021846843800612674
    odd, even = odd * w + 6.478226472953922e-05, even * w - 0.002556812843784388
    odd, even = odd * w + 0.004110624233304733, even * w + 0.015326247264742597
    odd, even = odd * w - 0.054021034119305554, even * w - 0.028087200181951863
    odd, even = odd * w + 0.32443832361675734, even * w - 0.17913375719231725
    odd, even = odd * w - 1.0034407409456294, even * w + 1.0271324710725127
    odd, even = odd * w + 1.4890973492682114, even * w - 1.4790234540957925
    odd, even = odd * w - 0.7850437984736215, even * w + 0.29215278105595943
    return odd * u + even
  end
  if x < 0 then
    local u = (x + 1.5) * 0.6666666666666666
    local w, odd, even = u * u, -2.8355339835763715e-10, 9.005119319314818e-10
    odd, even = odd * w + 4.34918804554686e-09, even * w - 3.658727539725496e-08
    odd, even = odd * w + 5.257046791828702e-08, even * w + 5.04786256251411e-07
    odd, even = odd * w - 2.7912121201107987e-06, even * w + 1.432551527435046e-06
    odd, even = odd * w + 3.7307228426478315e-05, even * w - 0.00013635919739616675
    odd, even = odd * w - 5.909454036573692e-05, even * w + 0.0016653245665557057
    odd, even = odd * w - 0.0036678400853724564, even * w - 0.005593883314223835
    odd, even = odd * w + 0.03881477293105028, even * w - 0.03943248239214511
    odd, even = odd * w - 0.13224950938530047, even * w + 0.35077877599361823
    odd, even = odd * w + 0.0002678214067014431, even * w - 0.7834329749512189
    odd, even = odd * w + 0.4637804508036157, even * w + 0.4642565777488694
    return odd * u + even
  end
  local u = (x - 1.0) * 1.0
  local w, odd, even = u * u, 1.0856790621718362e-14, -8.321114785037451e-13
  odd, even = odd * w + 5.782588689016545e-12, even * w + 1.4422283081892293e-12
  odd, even = odd * w - 2.7610505078470723e-10, even * w + 1.842682876917421e-09
  odd, even = odd * w - 1.4630945717217221e-09, even * w - 5.651285198271877e-08
  odd, even = odd * w + 3.9185126275111285e-07, even * w - 6.200975242944165e-07
  odd, even = odd * w - 6.839583525513587e-06, even * w + 4.9943223634880565e-05
  odd, even = odd * w - 0.00010575200544680825, even * w - 0.000386698008631709
  odd, even = odd * w + 0.0031835185329561664, even * w - 0.007625102761696207
  odd, even = odd * w - 0.003975837497318635, even * w + 0.06764620815644071
  odd, even = odd * w - 0.1591474412967932, even * w + 0.13529241631288141
  return odd * u + even
end

--- Ai(x) exp(z) x^(1/4), by 1 / z, where z is 2/3 x^(3/2), from 0 to 0.5625
function fits.airy_decay(x)
  local u = (x - 0.28125) * 3.5555555555555554
  local w, odd, even = u * u, -2.9671833623221795e-11, 4.496273294978225e-11
  odd, even = odd * w + 1.0126138236292445e-10, even * w - 1.3828545657614188e-10
  odd, even = odd * w - 2.372780666455836e-10, even * w + 3.288532704347237e-10
  odd, even = odd * w + 1.3828011190415805e-10, even * w - 9.228353800506597e-11
  odd, even = odd * w - 5.930076786377281e-10, even * w + 1.069673503607973e-09
  odd, even = odd * w - 1.7748026346308797e-09, even * w + 4.031368417281509e-09
  odd, even = odd * w - 9.475483905740782e-09, even * w + 2.2553614558570035e-08
  odd, even = odd * w - 5.622094890987778e-08, even * w + 1.4804034493583813e-07
  odd, even = odd * w - 4.154625537780494e-07, even * w + 1.2602495164517054e-06
  odd, even = odd * w - 4.215787660784874e-06, even * w + 1.603249271452226e-05
  odd, even = odd * w - 7.288635481296694e-05, even * w + 0.00043566082148380084
  odd, even = odd * w - 0.004321885773342234, even * w + 0.2772421909018936
  return odd * u + even
end

--- The even part of the wave of Ai(-x), by 1 / z^2, from 0 to 0.0104167
function fits.airy_p(x)
  local u = (x - 0.005208333333333333) * 192.0
  local w, odd, even = u * u, -1.5821578348676226e-14, 8.537022382317315e-14
  odd, even = odd * w - 5.093920355494619e-13, even * w + 4.10038804924948e-12
  odd, even = odd * w - 4.234061067724744e-11, even * w + 6.047055265695162e-10
  odd, even = odd * w - 1.34871672322098e-08, even * w + 5.792913346593842e-07
  odd, even = odd * w - 7.595516216417109e-05, even * w + 0.39886573180900947
  return odd * u + even
end

--- Its odd part times z, from 0 to 0.0104167
function fits.airy_q(x)
  local u = (x - 0.005208333333333333) * 192.0
  local w, odd, even = u * u, 5.844652266065677e-16, -1.895155662189991e-15
  odd, even = odd * w + 4.785902546447279e-15, even * w - 2.0275775440557933e-14
  odd, even = odd * w + 9.660505923535491e-14, even * w - 4.974020441506351e-13
  odd, even = odd * w + 2.962211251849483e-12, even * w - 2.108884212185158e-11
  odd, even = odd * w + 1.873484180493602e-10, even * w - 2.2121066852556904e-09
  odd, even = odd * w + 3.818219800546979e-08, even * w - 1.1263342899873402e-06
  odd, even = odd * w + 7.656575167023191e-05, even * w - 0.027626592335591338
  return odd * u + even
end

--- erfcx(x) (x + 1/2), by 4 / (x + 4), from 0 to 1
function fits.erfcx(x)
  local u = (x - 0.5) * 2.0
  local w, odd, even = u * u, -4.655872489116286e-10, 7.869141887096018e-10
  odd, even = odd * w + 6.173433021911765e-09, even * w - 8.185889881783484e-09
  odd, even = odd * w - 5.316927809297442e-08, even * w + 3.557668900292652e-08
  odd, even = odd * w + 4.105469521280284e-07, even * w + 1.4900676901515666e-07
  odd, even = odd * w - 2.853302207447867e-06, even * w - 5.612550937829589e-06
  odd, even = odd * w + 1.2198873211218208e-05, even * w + 7.531154860009314e-05
  odd, even = odd * w + 9.962857330545594e-05, even * w - 0.0003788868535319125
  odd, even = odd * w - 0.0025159850338287446, even * w - 0.008098866990727597
  odd, even = odd * w - 0.018583757763277836, even * w - 0.03316518291015577
  odd, even = odd * w - 0.0468664174995472, even * w - 0.050519533017932654
  odd, even = odd * w - 0.03404852712733454, even * w + 0.007689826051305236
  odd, even = odd * w + 0.06981055842028115, even * w + 0.6164975593127763
  return odd * u + even
end

--- ndtri(1/2 + q) / q, by q^2, from 0 to 0.1875
function fits.ndtri_centre(x)
  if x < 0.125 then
    local u = (x - 0.0625) * 16.0
    local w, odd, even = u * u, 5.183554456517398e-11, 1.6012382038158405e-10
    odd, even = odd * w + 2.500578539090139e-10, even * w + 8.232891286001292e-10
    odd, even = odd * w + 3.2060925995478594e-09, even * w + 1.0313542041622824e-08
    odd, even = odd * w + 3.284118282031009e-08, even * w + 1.0741344462711279e-07
    odd, even = odd * w + 3.542267620408464e-07, even * w + 1.176791331446169e-06
    odd, even = odd * w + 3.950746284798444e-06, even * w + 1.3436920543976347e-05
    odd, even = odd * w + 4.644973123821872e-05, even * w + 0.0001639881223631637
    odd, even = odd * w + 0.0005955901225366201, even * w + 0.0022517284609531053
    odd, even = odd * w + 0.009050411913663292, even * w + 0.040388657819118615
    odd, even = odd * w + 0.2244530398883826, even * w + 2.697959000784327
    return odd * u + even
  end
  local u = (x - 0.15625) * 32.0
  local w, odd, even = u * u, 4.915547746240741e-11, 1.5185594513875178e-10
  odd, even = odd * w + 2.3721271100894825e-10, even * w + 7.811452712970452e-10
  odd, even = odd * w + 3.0423404779607638e-09, even * w + 9.789648239721346e-09
  odd, even = odd * w + 3.118549466775089e-08, even * w + 1.0204840495648392e-07
  odd, even = odd * w + 3.3674784490027925e-07, even * w + 1.1196555710158464e-06
  odd, even = odd * w + 3.7630600899345056e-06, even * w + 1.2817420928275184e-05
  odd, even = odd * w + 4.43974154571004e-05, even * w + 0.00015718630613363493
  odd, even = odd * w + 0.0005732454846692006, even * w + 0.002181009179654979
  odd, even = odd * w + 0.008858156838170489, even * w + 0.04029604565596743
  odd, even = odd * w + 0.23350294039889236, even * w + 3.1752625240570906
  return odd * u + even
end

--- -ndtri(p) / r, by sqrt(r), where r is sqrt(-log(p)), from 1.25 to 5.25
function fits.ndtri_tail(x)
  if x < 1.75 then
    local u = (x - 1.5) * 4.0
    local w, odd, even = u * u, 1.974120951902716e-12, -1.0935921418416035e-11
    odd, even = odd * w + 5.189841262607028e-11, even * w - 2.86777533565791e-10
    odd, even = odd * w + 1.588955831161489e-09, even * w - 8.646936658492895e-09
    odd, even = odd * w + 4.6624850713141974e-08, even * w - 2.4886976552897046e-07
    odd, even = odd * w + 1.3117718886374177e-06, even * w - 6.806068349245245e-06
    odd, even = odd * w + 3.4590325834891585e-05, even * w - 0.0001709122690359793
    odd, even = odd * w + 0.0008119085736847147, even * w - 0.003647379771808759
    odd, even = odd * w + 0.015104819084194419, even * w - 0.05521330751522221
    odd, even = odd * w + 0.16320044046569868, even * w + 1.1080928853660743
    return odd * u + even
  end
  if x < 2.75 then
    local u = (x - 2.25) * 2.0
    local w, odd, even = u * u, 6.777768880336035e-12, -2.8143953230052696e-11
    odd, even = odd * w + 8.414463250164539e-11, even * w - 3.5193221677690487e-10
    odd, even = odd * w + 1.528473601825469e-09, even * w - 6.293029609653656e-09
    odd, even = odd * w + 2.5674819056290258e-08, even * w - 1.0426619112958725e-07
    odd, even = odd * w + 4.1925471710842796e-07, even * w - 1.6639303141620498e-06
    odd, even = odd * w + 6.4944715818034865e-06, even * w - 2.481256893517936e-05
    odd, even = odd * w + 9.225014038160561e-05, even * w - 0.00033123103227723517
    odd, even = odd * w + 0.0011367486247896687, even * w - 0.003672814922198695
    odd, even = odd * w + 0.010907607301261921, even * w - 0.028546037396298646
    odd, even = odd * w + 0.06035757817443121, even * w + 1.333285136466922
    return odd * u + even
  end
  local u = (x - 4.0) * 0.8
  local w, odd, even = u * u, 1.7918486368619488e-10, -5.245948658329793e-10
  odd, even = odd * w + 5.886196511634252e-10, even * w - 1.8127865858722575e-09
  odd, even = odd * w + 7.640516127243508e-09, even * w - 2.2222725196337064e-08
  odd, even = odd * w + 6.14700500875566e-08, even * w - 1.7688192941631547e-07
  odd, even = odd * w + 5.05420615324131e-07, even * w - 1.4191312415793693e-06
  odd, even = odd * w + 3.926891454676318e-06, even * w - 1.0689900050904618e-05
  odd, even = odd * w + 2.8535151340912652e-05, even * w - 7.440491083727453e-05
  odd, even = odd * w + 0.000188554197498005, even * w - 0.00046115644209232477
  odd, even = odd * w + 0.0010777112402007146, even * w - 0.0023708147165863217
  odd, even = odd * w + 0.004793083264144124, even * w - 0.008536312298358315
  odd, even = odd * w + 0.012275071406554861, even * w + 1.4030320472303617
  return odd * u + even
end

--- log(a!) / a, from 0 to 1
function fits.log_factorial(x)
  local u = (x - 0.5) * 2.0
  local w, odd, even = u * u, 7.851246900885936e-12, -2.3950881609000533e-11
  odd, even = odd * w + 3.2005989158535464e-11, even * w - 1.0465983336690782e-10
  odd, even = odd * w + 4.3454053519109013e-10, even * w - 1.3701352592669457e-09
  odd, even = odd * w + 4.221278186601781e-09, even * w - 1.3497859837669126e-08
  odd, even = odd * w + 4.3431700030768444e-08, even * w - 1.4006588004825093e-07
  odd, even = odd * w + 4.5435214461474225e-07, even * w - 1.4845399958236744e-06
  odd, even = odd * w + 4.892819900458656e-06, even * w - 1.630286135783129e-05
  odd, even = odd * w + 5.50976161528347e-05, even * w - 0.00018982580249037867
  odd, even = odd * w + 0.0006721846829921545, even * w - 0.0024816898010492396
  odd, even = odd * w + 0.009820705603133409, even * w - 0.04435389911289685
  odd, even = odd * w + 0.27805444924906697, even * w - 0.24156447527049044
  return odd * u + even
end

--- What Stirling's formula leaves out of log(a!), times a, by 1 / a^2, from 0 to 0.015625
function fits.stirling(x)
  local u = (x - 0.0078125) * 128.0
  local w, odd, even = u * u, -3.706685051899316e-17, 1.1522355126213349e-15
  odd, even = odd * w - 4.804140290450813e-14, even * w + 2.876910644172138e-12
  odd, even = odd * w - 2.718192092526302e-10, even * w + 4.760738262245755e-08
  odd, even = odd * w - 2.1605346910992954e-05, even * w + 0.08331168010429436
  return odd * u + even
end

--- (m - log(1 + m)) / m^2, from -0.375 to 0.375
function fits.deviance(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, -1.5080650845565547e-11, 4.03706776451544e-11
  odd, even = odd * w - 2.1547736223035792e-11, even * w + 6.883993170672728e-11
  odd, even = odd * w - 4.315838855330257e-10, even * w + 1.1864342074964565e-09
  odd, even = odd * w - 2.9678039153255826e-09, even * w + 8.385312262823387e-09
  odd, even = odd * w - 2.4024901993318317e-08, even * w + 6.804221715717063e-08
  odd, even = odd * w - 1.933204188605636e-07, even * w + 5.523607045208913e-07
  odd, even = odd * w - 1.5863610223958765e-06, even * w + 4.582814303848472e-06
  odd, even = odd * w - 1.3331796914143394e-05, even * w + 3.910660588067503e-05
  odd, even = odd * w - 0.00011587142957924077, even * w + 0.0003476142884931185
  odd, even = odd * w - 0.001059395926329692, even * w + 0.0032958984374911932
  odd, even = odd * w - 0.010546875000000313, even * w + 0.03515625000000019
  odd, even = odd * w - 0.125, even * w + 0.5
  return odd * u + even
end

--- Term 0 of Temme's expansion, by x / a - 1, from -0.375 to 0.375
function fits.temme0(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, 5.90613715250141e-12, -1.6156670331396283e-11
  odd, even = odd * w + 1.3332695615094117e-11, even * w - 4.13349521119276e-11
  odd, even = odd * w + 1.9681397182040925e-10, even * w - 5.599189929147073e-10
  odd, even = odd * w + 1.5158136023778037e-09, even * w - 4.424478376821264e-09
  odd, even = odd * w + 1.3059753082326879e-08, even * w - 3.856244884860032e-08
  odd, even = odd * w + 1.1482900155064514e-07, even * w - 3.455978935632792e-07
  odd, even = odd * w + 1.0529972395537687e-06, even * w - 3.2568360030846594e-06
  odd, even = odd * w + 1.0263899760542581e-05, even * w - 3.313592487306197e-05
  odd, even = odd * w + 0.00011046682086259159, even * w - 0.00038517543248721485
  odd, even = odd * w + 0.0014363606770829652, even * w - 0.0059895833333330935
  odd, even = odd * w + 0.03125000000000001, even * w - 0.3333333333333333
  return odd * u + even
end

--- Term 1 of Temme's expansion, by x / a - 1, from -0.375 to 0.375
function fits.temme1(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, -2.0905854009551395e-13, 5.671182839901061e-13
  odd, even = odd * w - 3.3967561007434684e-13, even * w + 1.0820594768761095e-12
  odd, even = odd * w - 6.387980895702628e-12, even * w + 1.784146623873122e-11
  odd, even = odd * w - 4.579574653610291e-11, even * w + 1.313350709493922e-10
  odd, even = odd * w - 3.815540177507889e-10, even * w + 1.0982083698650267e-09
  odd, even = odd * w - 3.1723678384046947e-09, even * w + 9.216134290556669e-09
  odd, even = odd * w - 2.6914155185746135e-08, even * w + 7.904969833646266e-08
  odd, even = odd * w - 2.3367378351770673e-07, even * w + 6.956841343346401e-07
  odd, even = odd * w - 2.0873674533996353e-06, even * w + 6.315082478716187e-06
  odd, even = odd * w - 1.9260673295754093e-05, even * w + 5.9091477166918026e-05
  odd, even = odd * w - 0.00018082876054067884, even * w + 0.0005347842261904787
  odd, even = odd * w - 0.0013020833333333333, even * w - 0.001851851851851852
  return odd * u + even
end

--- Term 2 of Temme's expansion, by x / a - 1, from -0.375 to 0.375
function fits.temme2(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, 3.141928616192619e-13, -8.228249292949956e-13
  odd, even = odd * w + 4.991131082681189e-13, even * w - 1.4747454722207192e-12
  odd, even = odd * w + 7.96644117455931e-12, even * w - 2.0740507784014418e-11
  odd, even = odd * w + 4.8747104641853855e-11, even * w - 1.250610160934251e-10
  odd, even = odd * w + 3.154270091250538e-10, even * w - 7.499048352305033e-10
  odd, even = odd * w + 1.6410663962345174e-09, even * w - 2.999719020129076e-09
  odd, even = odd * w + 2.709335786897112e-09, even * w + 1.3132137544912712e-08
  odd, even = odd * w - 1.1386109600316158e-07, even * w + 6.125062125796269e-07
  odd, even = odd * w - 2.863193520098704e-06, even * w + 1.2634541717585963e-05
  odd, even = odd * w - 5.451484962748049e-05, even * w + 0.00023419415509260585
  odd, even = odd * w - 0.001005497685185185, even * w + 0.004133597883597883
  return odd * u + even
end

--- Term 3 of Temme's expansion, by x / a - 1, from -0.375 to 0.375
function fits.temme3(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, 1.7175269657349925e-14, -5.050093126695713e-14
  odd, even = odd * w + 4.963159027428266e-14, even * w - 1.5815797681927198e-13
  odd, even = odd * w + 7.485855319387104e-13, even * w - 2.2448504341402584e-12
  odd, even = odd * w + 6.3932382383124914e-12, even * w - 1.942578828179067e-11
  odd, even = odd * w + 5.941431140586801e-11, even * w - 1.807977204304779e-10
  odd, even = odd * w + 5.509807177241344e-10, even * w - 1.6829226899313314e-09
  odd, even = odd * w + 5.149218317493113e-09, even * w - 1.5777171976267194e-08
  odd, even = odd * w + 4.838077196616165e-08, even * w - 1.4831129055338047e-07
  odd, even = odd * w + 4.5354841579842993e-07, even * w - 1.3783306397434868e-06
  odd, even = odd * w + 4.132347257263043e-06, even * w - 1.2042315551621223e-05
  odd, even = odd * w + 3.296600870375732e-05, even * w - 7.673627703783612e-05
  odd, even = odd * w + 8.605203510802469e-05, even * w + 0.0006494341563786008
  return odd * u + even
end

--- Term 4 of Temme's expansion, by x / a - 1, from -0.375 to 0.375
function fits.temme4(x)
  local u = (x - 0.0) * 2.6666666666666665
  local w, odd, even = u * u, -3.328673283041438e-14, 9.073284478330182e-14
  odd, even = odd * w - 5.5844721169797236e-14, even * w + 1.743024019473264e-13
  odd, even = odd * w - 1.0124457389594929e-12, even * w + 2.7957153840889167e-12
  odd, even = odd * w - 7.030748681977716e-12, even * w + 1.964190419009594e-11
  odd, even = odd * w - 5.517448305310416e-11, even * w + 1.5176407079649116e-10
  odd, even = odd * w - 4.1299623213663076e-10, even * w + 1.1093094304863285e-09
  odd, even = odd * w - 2.918004770492128e-09, even * w + 7.431422449877486e-09
  odd, even = odd * w - 1.7941430080009978e-08, even * w + 3.920697088333201e-08
  odd, even = odd * w - 6.760476239926534e-08, even * w + 2.8972470958976816e-08
  odd, even = odd * w + 5.233420135266794e-07, even * w - 3.7108105248478437e-06
  odd, even = odd * w + 1.8476536596727647e-05, even * w - 7.880890606076383e-05
  odd, even = odd * w + 0.000294014708145025, even * w - 0.0008618882909167117
  return odd * u + even
end

-- The Bernoulli numbers B(n) / n! for n = 2, 4, 6 and so on
fits.bernoulli = {
  0.08333333333333333,
  -0.001388888888888889,
  3.306878306878307e-05,
  -8.267195767195768e-07,
  2.08767569878681e-08,
  -5.284190138687493e-10,
  1.3382536530684679e-11,
  -3.3896802963225827e-13,
  8.586062056277845e-15,
  -2.174868698558062e-16,
  5.5090028283602295e-18,
  -1.3954464685812522e-19,
}

return fits
