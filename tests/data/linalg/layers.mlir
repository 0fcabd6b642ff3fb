// Named operations, a generic one, a call, and sizes that only the inputs tell.
#each = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

func.func private @product(%a: tensor<?x?xf32>, %b: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %first : tensor<?x?xf32>
  %empty = tensor.empty(%rows) : tensor<?x2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %product = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x2xf32>) outs(%zeros : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %product : tensor<?x2xf32>
}

func.func @main(%x: tensor<?x?xf32>, %weights: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %bias = arith.constant dense<[0.5, -100.0]> : tensor<2xf32>
  %zero = arith.constant 0.0 : f32
  %product = func.call @product(%x, %weights) : (tensor<?x?xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  %y = linalg.generic {indexing_maps = [#column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%bias : tensor<2xf32>) outs(%product : tensor<?x2xf32>) {
  ^bb0(%term: f32, %sum: f32):
    %shifted = arith.addf %sum, %term : f32
    %positive = arith.maximumf %shifted, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// Its result starts from an input.
func.func @accumulate(%a: tensor<2x2xf32>, %sum: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%sum : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @picture(%x: tensor<1x3x3x1xf32>, %kernel: tensor<2x2x1x1xf32>) -> tensor<4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x2x2x1xf32>
  %y = linalg.conv_2d_nhwc_hwcf {dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
      ins(%x, %kernel : tensor<1x3x3x1xf32>, tensor<2x2x1x1xf32>) outs(%zeros : tensor<1x2x2x1xf32>) -> tensor<1x2x2x1xf32>
  %flat = tensor.collapse_shape %y [[0, 1, 2, 3]] : tensor<1x2x2x1xf32> into tensor<4xf32>
  return %flat : tensor<4xf32>
}

// Scalars, flags, bf16 and integers without a sign, each on its way in and out.
func.func @kinds(%flags: tensor<?xi1>, %scale: f32, %half: tensor<2xbf16>, %bytes: tensor<2xui8>)
    -> (tensor<?xi1>, f32, tensor<2xbf16>, tensor<2xui8>, index) {
  %first = arith.constant 0 : index
  %count = tensor.dim %flags, %first : tensor<?xi1>
  %true = arith.constant true
  %opposite = linalg.map ins(%flags : tensor<?xi1>) outs(%flags : tensor<?xi1>) (%flag: i1, %old: i1) {
    %not = arith.xori %flag, %true : i1
    linalg.yield %not : i1
  }
  %square = arith.mulf %scale, %scale : f32
  %twice = arith.addf %half, %half : tensor<2xbf16>
  return %opposite, %square, %twice, %bytes, %count : tensor<?xi1>, f32, tensor<2xbf16>, tensor<2xui8>, index
}

func.func @window(%x: tensor<?xi32>, %start: index) -> tensor<2xi32> {
  %part = tensor.extract_slice %x[%start] [2] [1] : tensor<?xi32> to tensor<2xi32>
  return %part : tensor<2xi32>
}

func.func @look_up(%table: tensor<?xf32>, %indices: tensor<3xi32>) -> tensor<3xf32> {
  %empty = tensor.empty() : tensor<3xf32>
  %y = linalg.map ins(%indices : tensor<3xi32>) outs(%empty : tensor<3xf32>) (%index: i32, %old: f32) {
    %place = arith.index_cast %index : i32 to index
    %element = tensor.extract %table[%place] : tensor<?xf32>
    linalg.yield %element : f32
  }
  return %y : tensor<3xf32>
}

func.func @double_three_times(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %round = %c0 to %c3 step %c1 iter_args(%state = %x) -> tensor<4xf32> {
    %next = linalg.add ins(%state, %state : tensor<4xf32>, tensor<4xf32>) outs(%state : tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
