// case windows are moved inside, from any index
// given %x = [10, 11, 12, 13] : 4xi32
// given %starts = [[-5], [1], [3]] : 3x1xi8
// given %huge = 18446744073709551615 : ui64
// given %new = [0, 1] : 2xi32
%y = "stablehlo.gather"(%x, %starts) {dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 2>} : (tensor<4xi32>, tensor<3x1xi8>) -> tensor<2x3xi32>
%last = stablehlo.dynamic_slice %x, %huge, sizes = [3] : (tensor<4xi32>, tensor<ui64>) -> tensor<3xi32>
%changed = stablehlo.dynamic_update_slice %x, %new, %huge : (tensor<4xi32>, tensor<2xi32>, tensor<ui64>) -> tensor<4xi32>
// gives %y = [[10, 11, 12], [11, 12, 13]] : 2x3xi32
// gives %last = [11, 12, 13] : 3xi32
// gives %changed = [10, 11, 0, 1] : 4xi32

// case broadcasts may reorder axes
// given %x = [[1, 2, 3], [4, 5, 6]] : 2x3xi16
%y = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xi16>) -> tensor<3x1x2xi16>
%z = stablehlo.broadcast %x, sizes = [2] : (tensor<2x3xi16>) -> tensor<2x2x3xi16>
// gives %y = [[[1, 4]], [[2, 5]], [[3, 6]]] : 3x1x2xi16
// gives %z = [[[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 6]]] : 2x2x3xi16

// case a convolution may reverse its window
// given %x = [[[1.0, 2.0, 4.0]]] : 1x1x3xf32
// given %w = [[[1.0, 10.0]]] : 1x1x2xf32
%y = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x3xf32>, tensor<1x1x2xf32>) -> tensor<1x1x2xf32>
// gives %y = [[[12.0, 24.0]]] : 1x1x2xf32

// case data may decide sizes
// given %x = [1, 2, 3, 4, 5, 6] : 6xi32
// given %shape = [3, 2] : 2xi64
// given %count = 4 : i32
%y = stablehlo.dynamic_reshape %x, %shape : (tensor<6xi32>, tensor<2xi64>) -> tensor<?x?xi32>
%rows = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi64>) -> tensor<?x2xcomplex<f32>>
%part = stablehlo.set_dimension_size %x, %count, dim = 0 : (tensor<6xi32>, tensor<i32>) -> tensor<?xi32, #stablehlo.bounds<6>>
%size = stablehlo.get_dimension_size %part, dim = 0 : (tensor<?xi32, #stablehlo.bounds<6>>) -> tensor<i32>
// gives %y = [[1, 2], [3, 4], [5, 6]] : 3x2xi32
// gives %rows = [[(0.0, 0.0), (0.0, 0.0)], [(1.0, 0.0), (1.0, 0.0)], [(2.0, 0.0), (2.0, 0.0)]] : 3x2xcomplex<f32>
// gives %part = [1, 2, 3, 4] : 4xi32
// gives %size = 4 : i32

// case a size that is not stated may turn out to be one, and stretch
// given %x = [7.0] : ?1xf32
// given %like = [[0.0, 0.0, 0.0]] : ?1x?3xf32
%shape = shape.shape_of %like : tensor<?x?xf32> -> tensor<2xindex>
%y = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [1] : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
// gives %y = [[7.0, 7.0, 7.0]] : 1x3xf32

// case sizes as torch-mlir computes them
// given %x = [[1, 2], [3, 4], [5, 6]] : ?3x2xi32
%zero = arith.constant 0 : index
%two = arith.constant 2 : i64
%rows = tensor.dim %x, %zero : tensor<?x2xi32>
%wide = arith.index_cast %rows : index to i64
%shape = tensor.from_elements %two, %wide : tensor<2xi64>
%turned = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2xi32>, tensor<2xi64>) -> tensor<?x?xi32>
%y = tensor.cast %turned : tensor<?x?xi32> to tensor<2x?xi32>
// gives %y = [[1, 2, 3], [4, 5, 6]] : 2x3xi32

// case operands with no elements
// given %none = [] : 2x0xf32
// given %start = 3.0 : f32
%sum = stablehlo.reduce(%none init: %start) applies stablehlo.add across dimensions = [1] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2xf32>
%padded = stablehlo.pad %none, %start, low = [0, 1], high = [0, 0], interior = [0, 2] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2x1xf32>
%product = stablehlo.dot_general %none, %none, contracting_dims = [1] x [1] : (tensor<2x0xf32>, tensor<2x0xf32>) -> tensor<2x2xf32>
%complex = stablehlo.complex %none, %none : tensor<2x0xcomplex<f32>>
// gives %sum = 3.0 : 2xf32
// gives %padded = 3.0 : 2x1xf32
// gives %product = 0.0 : 2x2xf32
// gives %complex = [] : 2x0xcomplex<f32>
