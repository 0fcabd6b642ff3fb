// case integer division does not trap
// given %a = [7, -7, 5, -2147483648] : 4xi32
// given %b = [-2, 2, 0, -1] : 4xi32
%q = stablehlo.divide %a, %b : tensor<4xi32>
%r = stablehlo.remainder %a, %b : tensor<4xi32>
// gives %q = [-3, -3, -1, -2147483648] : 4xi32
// gives %r = [1, -1, 5, 0] : 4xi32

// case the total order tells zeros and NaNs apart, as constants too
// given %a = [-0.0, 0xFFC00000, 0x7F800000, 0x7FC00000] : 4xf32
// given %b = [0.0, 0xFF800000, 0x7FC00000, 0x7FC00000] : 4xf32
%less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
%same = stablehlo.compare EQ, %a, %b, FLOAT : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
%low = stablehlo.constant dense<0xFFC00000> : tensor<4xf32>
%high = stablehlo.constant dense<0x7FC00000> : tensor<4xf32>
%x = stablehlo.select %same, %low, %high : tensor<4xi1>, tensor<4xf32>
%bits = stablehlo.bitcast_convert %x : (tensor<4xf32>) -> tensor<4xui32>
// gives %less = [true, true, true, false] : 4xi1
// gives %same = [true, false, false, false] : 4xi1
// gives %bits = [0xFFC00000, 0x7FC00000, 0x7FC00000, 0x7FC00000] : 4xui32

// case booleans add and multiply
// given %a = [true, true, false] : 3xi1
// given %b = [true, false, false] : 3xi1
%sum = stablehlo.add %a, %b : tensor<3xi1>
%product = stablehlo.multiply %a, %b : tensor<3xi1>
// gives %sum = [true, true, false] : 3xi1
// gives %product = [true, false, false] : 3xi1

// case integers of four bits
// given %a = [-8, 7, -1] : 3xi4
// given %b = [1, 1, 2] : 3xi4
%sum = stablehlo.add %a, %b : tensor<3xi4>
%logical = stablehlo.shift_right_logical %a, %b : tensor<3xi4>
%signed = stablehlo.shift_right_arithmetic %a, %b : tensor<3xi4>
%zeros = stablehlo.count_leading_zeros %b : tensor<3xi4>
// gives %sum = [-7, -8, 1] : 3xi4
// gives %logical = [4, 3, 3] : 3xi4
// gives %signed = [-4, 3, -1] : 3xi4
// gives %zeros = [3, 3, 2] : 3xi4

// case bitcasts between widths
// given %x = 5 : ui8
// given %z = [(1.0, -2.0)] : 1xcomplex<f64>
%flags = stablehlo.bitcast_convert %x : (tensor<ui8>) -> tensor<8xi1>
%back = stablehlo.bitcast_convert %flags : (tensor<8xi1>) -> tensor<i8>
%halves = stablehlo.bitcast_convert %z : (tensor<1xcomplex<f64>>) -> tensor<1x2xcomplex<f32>>
// gives %flags = [true, false, true, false, false, false, false, false] : 8xi1
// gives %back = 5 : i8
// gives %halves = [[(0.0, 1.875), (0.0, -2.0)]] : 1x2xcomplex<f32>

// case logistic, and complex functions that JAX expands
// given %x = [0.0, 2.0] : 2xf32
// given %z = [(0.0, 8.0), (1.0, 0.0)] : 2xcomplex<f32>
%y = stablehlo.logistic %x : tensor<2xf32>
%root = stablehlo.cbrt %z : tensor<2xcomplex<f32>>
%square = chlo.square %z : tensor<2xcomplex<f32>> -> tensor<2xcomplex<f32>>
%mirrored = chlo.conj %z : tensor<2xcomplex<f32>> -> tensor<2xcomplex<f32>>
%one = stablehlo.constant dense<(1.0, 0.0)> : tensor<2xcomplex<f32>>
%angle = stablehlo.atan2 %z, %one : tensor<2xcomplex<f32>>
%turn = stablehlo.imag %angle : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
// gives %y = [0.5, 0.880797] : 2xf32
// gives %root = [(1.7320508, 1.0), (1.0, 0.0)] : 2xcomplex<f32>
// gives %square = [(-64.0, 0.0), (1.0, 0.0)] : 2xcomplex<f32>
// gives %mirrored = [(0.0, -8.0), (1.0, 0.0)] : 2xcomplex<f32>
// gives %turn = [0.1256572, 0.0] : 2xf32

// case special functions, against SciPy
// given %x = [-2.5, 0.3, 1.0, 7.5, 40.0] : 5xf64
// given %p = [-0.999999, 0.01, 0.5, 1.0, 0.0] : 5xf64
%lgamma = chlo.lgamma %x : tensor<5xf64> -> tensor<5xf64>
%digamma = chlo.digamma %x : tensor<5xf64> -> tensor<5xf64>
%bessel = chlo.bessel_i1e %x : tensor<5xf64> -> tensor<5xf64>
%inverse = chlo.erf_inv %p : tensor<5xf64> -> tensor<5xf64>
// gives %lgamma = [-0.05624371649767401, 1.0957979948180756, 0.0, 7.534364236758734, 106.63176026064345] : 5xf64
// gives %digamma = [1.1031566406452433, -3.502524222200133, -0.5772156649015329, 1.9467574842460866, 3.6763273740348428] : 5xf64
// gives %bessel = [-0.20658464953126654, 0.11237756063983881, 0.2079104153497085, 0.13804121154855414, 0.06248222907444206] : 5xf64
// gives %inverse = [-3.458910737275499, 0.008862501280950596, 0.4769362762044699, 0x7FF0000000000000, 0.0] : 5xf64

// case the same in f32, and at the poles
// given %x = [-2.5, 0.3, 7.5, 40.0, -3.0] : 5xf32
// given %p = [-0.5, 0.01, -1.0, 2.0] : 4xf32
%lgamma = chlo.lgamma %x : tensor<5xf32> -> tensor<5xf32>
%digamma = chlo.digamma %x : tensor<5xf32> -> tensor<5xf32>
%bessel = chlo.bessel_i1e %x : tensor<5xf32> -> tensor<5xf32>
%inverse = chlo.erf_inv %p : tensor<4xf32> -> tensor<4xf32>
%infinite = chlo.is_inf %inverse : tensor<4xf32> -> tensor<4xi1>
%below = chlo.is_neg_inf %inverse : tensor<4xf32> -> tensor<4xi1>
%above = chlo.is_pos_inf %lgamma : tensor<5xf32> -> tensor<5xi1>
// gives %lgamma = [-0.0562437, 1.095798, 7.534364, 106.63176, 0x7F800000] : 5xf32
// gives %digamma = [1.103157, -3.502524, 1.946757, 3.676327, 0x7FC00000] : 5xf32
// gives %bessel = [-0.2065846, 0.1123776, 0.1380412, 0.0624822, -0.1968267] : 5xf32
// gives %inverse = [-0.4769363, 0.0088625, 0xFF800000, 0x7FC00000] : 4xf32
// gives %infinite = [false, false, true, false] : 4xi1
// gives %below = [false, false, true, false] : 4xi1
// gives %above = [false, false, false, false, true] : 5xi1

// case zeta and polygamma, against SciPy
// given %s = [2.0, 3.5, 30.0] : 3xf64
// given %q = [1.0, 0.25, 2.0] : 3xf64
// given %n = [0.0, 1.0, 3.0] : 3xf64
// given %x = [1.0, 0.5, 2.5] : 3xf64
%zeta = chlo.zeta %s, %q : tensor<3xf64>, tensor<3xf64> -> tensor<3xf64>
%polygamma = chlo.polygamma %n, %x : tensor<3xf64>, tensor<3xf64> -> tensor<3xf64>
// gives %zeta = [1.6449340668482266, 128.54695896428433, 9.313274324196682e-10] : 3xf64
// gives %polygamma = [-0.5772156649015329, 4.93480220054468, 0.2239058488172521] : 3xf64

// case the neighbouring float, and the high half of a product
// given %x = [1.0, 1.0, 0.0, -2.0, 3.0] : 5xf32
// given %y = [2.0, -1.0, -1.0, 0xFF800000, 3.0] : 5xf32
// given %a = [-1, 4611686018427387904, -9223372036854775808] : 3xi64
// given %b = [5, 12, -9223372036854775808] : 3xi64
// given %c = [255, 16] : 2xui8
%next = chlo.next_after %x, %y : tensor<5xf32>, tensor<5xf32> -> tensor<5xf32>
%bits = stablehlo.bitcast_convert %next : (tensor<5xf32>) -> tensor<5xui32>
%high = chlo.mulhi %a, %b : tensor<3xi64>, tensor<3xi64> -> tensor<3xi64>
%small = chlo.mulhi %c, %c : tensor<2xui8>, tensor<2xui8> -> tensor<2xui8>
// gives %bits = [0x3F800001, 0x3F7FFFFF, 0x80000001, 0xC0000001, 0x40400000] : 5xui32
// gives %high = [-1, 3, 4611686018427387904] : 3xi64
// gives %small = [254, 1] : 2xui8

// case quantised values are rounded after each operation
// given %x = [[0.26, 100.0], [-1.0, 0.3]] : 2x2xf32
%q = stablehlo.uniform_quantize %x : (tensor<2x2xf32>) -> tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>
%w = "stablehlo.constant"() {value = dense<[[2, 4], [-2, 8]]> : tensor<2x2xi8>} : () -> tensor<2x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25}>>
%p = stablehlo.dot %q, %w : (tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>, tensor<2x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25}>>) -> tensor<2x2x!quant.uniform<u8:f32, 1.0:128>>
%y = stablehlo.uniform_dequantize %q : (tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<2x2xf32>
// gives %y = [[0.5, 62.0], [-1.0, 0.5]] : 2x2xf32
// gives %q = [[4, 127], [1, 4]] : 2x2xi8
// gives %p = [[66, 252], [126, 128]] : 2x2xui8

// case batch norms
// given %x = [[1.0, 10.0], [3.0, 10.0]] : 2x2xf32
// given %scale = [2.0, 1.0] : 2xf32
// given %slopes = [[1.0, 2.0], [0.0, 4.0]] : 2x2xf32
%y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %scale) {epsilon = 3.0 : f32, feature_index = 1 : i64} : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
%z = "stablehlo.batch_norm_inference"(%x, %scale, %scale, %mean, %variance) {epsilon = 3.0 : f32, feature_index = 0 : i64} : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
%g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %slopes) {epsilon = 3.0 : f32, feature_index = 1 : i64} : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
// gives %y = [[1.0, 1.0], [3.0, 1.0]] : 2x2xf32
// gives %variance = [1.0, 0.0] : 2xf32
// gives %z = [[1.0, 10.0], [-3.0414519, 1.0]] : 2x2xf32
// gives %g#0 = [[0.375, -0.5773503], [-0.375, 0.5773503]] : 2x2xf32
// gives %g#1 = [-0.5, 0.0] : 2xf32
// gives %g#2 = [1.0, 6.0] : 2xf32

// case factors and solutions read only their triangle
// given %a = [[4.0, 2.0], [0x7FC00000, 10.0]] : 2x2xf32
// given %b = [[5.0], [9.0]] : 2x1xf32
%u = stablehlo.cholesky %a : tensor<2x2xf32>
%x = "stablehlo.triangular_solve"(%a, %b) {left_side = true, lower = false, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
// gives %u = [[2.0, 1.0], [0.0, 3.0]] : 2x2xf32
// gives %x = [[0.8], [0.9]] : 2x1xf32
