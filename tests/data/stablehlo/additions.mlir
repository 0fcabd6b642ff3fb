// case constants as resources, as bytes and as packed bits
%a = stablehlo.constant dense_resource<"layer.weight"> : tensor<2xf32>
%b = arith.constant dense<"0x0100FFFF"> : tensor<2xi16>
%c = stablehlo.constant dense<"0x0501"> : tensor<9xi1>
%d = chlo.constant dense<"0x010001"> : tensor<3xi1>
// gives %a = [1.0, -2.0] : 2xf32
// gives %b = [1, -1] : 2xi16
// gives %c = [true, false, true, false, false, false, false, false, true] : 9xi1
// gives %d = [true, false, true] : 3xi1
// with
{-#
  dialect_resources: { builtin: { "layer.weight": "0x040000000000803F000000C0" } },
  external_resources: { notes: { reviewed: true } }
#-}

// case CHLO broadcasts
// given %x = [[1.0, 2.0], [3.0, 4.0]] : 2x2xf32
// given %row = [10.0, 20.0] : 2xf32
%a = chlo.broadcast_add %x, %row : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
%b = chlo.broadcast_subtract %row, %x {broadcast_dimensions = array<i64: 0>} : (tensor<2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
%limit = "chlo.constant_like"(%row) <{value = 2.5 : f32}> : (tensor<2xf32>) -> tensor<2xf32>
%less = chlo.broadcast_compare %x, %limit {comparison_direction = #chlo<comparison_direction LT>} : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xi1>
%c = chlo.broadcast_select %less, %row, %x : (tensor<2x2xi1>, tensor<2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
// gives %a = [[11.0, 22.0], [13.0, 24.0]] : 2x2xf32
// gives %b = [[9.0, 8.0], [17.0, 16.0]] : 2x2xf32
// gives %c = [[10.0, 20.0], [3.0, 4.0]] : 2x2xf32

// case top-k and erf as operations and as custom calls
// given %x = [1.0, 3.0, -0.5, 3.0] : 4xf32
%a:2 = chlo.top_k(%x, k = 3) : tensor<4xf32> -> (tensor<3xf32>, tensor<3xi32>)
%b:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = true}, mhlo.version = 1 : i64} : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>)
%c:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = false}} : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>)
%d = stablehlo.custom_call @TopK(%x) : (tensor<4xf32>) -> tuple<tensor<1xf32>, tensor<1xi32>>
%e = stablehlo.get_tuple_element %d[1] : (tuple<tensor<1xf32>, tensor<1xi32>>) -> tensor<1xi32>
%erf = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (tensor<4xf32>) -> tensor<4xf32>
%tan = stablehlo.custom_call @mhlo.tan(%x) : (tensor<4xf32>) -> tensor<4xf32>
// gives %a#1 = [1, 3, 0] : 3xi32
// gives %b#0 = [3.0, 3.0] : 2xf32
// gives %c#1 = [2, 0] : 2xi32
// gives %e = [1] : 1xi32
// gives %erf = [0.8427008, 0.9999779, -0.5204999, 0.9999779] : 4xf32
// gives %tan = [1.5574077, -0.1425465, -0.5463025, -0.1425465] : 4xf32

// case a composite is its decomposition
// given %x = [1, 2] : 2xi32
%y = stablehlo.composite "my.double" %x {composite_attributes = {approximate = "none"}, decomposition = @double, version = 2 : i32} : (tensor<2xi32>) -> tensor<2xi32>
// gives %y = [2, 4] : 2xi32
// with
func.func private @double(%x: tensor<2xi32>) -> tensor<2xi32> {
  %y = stablehlo.add %x, %x : tensor<2xi32>
  return %y : tensor<2xi32>
}

// case shardings change nothing on one device
// given %x = [1, 2] : 2xui32
%a = stablehlo.custom_call @Sharding(%x) {backend_config = "", mhlo.sharding = "{devices=[2]<=[2]}"} : (tensor<2xui32>) -> tensor<2xui32>
%b = sdy.reshard %a <@mesh, [{"x", ?}p1]> : tensor<2xui32>
sdy.sharding_group %b group_id=0 : tensor<2xui32>
%c = sdy.manual_computation(%b) in_shardings=[<@mesh, [{}]>] out_shardings=[<@mesh, [{}]>] manual_axes={"x"} (%own: tensor<2xui32>) {
  %twice = stablehlo.add %own, %own {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}]>]>} : tensor<2xui32>
  sdy.return %twice : tensor<2xui32>
} : (tensor<2xui32>) -> tensor<2xui32>
%replica = stablehlo.replica_id : tensor<ui32>
%partition = stablehlo.partition_id : tensor<ui32>
// gives %c = [2, 4] : 2xui32
// gives %replica = 0 : ui32
// gives %partition = 0 : ui32
// with
sdy.mesh @mesh = <["x"=1]>

// case TensorFlow leaves layouts, and operations of XLA's own
// given %x = [[0.5, -1.0]] : 1x2xf32
%t = stablehlo.transpose %x, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[2,1]{0,1}"} : (tensor<1x2xf32>) -> tensor<2x1xf32>
%y = mhlo.erf %t : tensor<2x1xf32>
%values, %indices = mhlo.topk(%x, k = 1, largest = false) : tensor<1x2xf32> -> (tensor<1x1xf32>, tensor<1x1xi32>)
// gives %y = [[0.5204999], [-0.8427008]] : 2x1xf32
// gives %indices = [[1]] : 1x1xi32

// case torch-mlir writes a layer norm as a batch norm
// given %x = [[[1.0, 3.0], [8.0, 0.0]]] : 1x2x2xf32
// given %scale = [1.0, 2.0] : 2xf32
%y:3 = "stablehlo.batch_norm_training"(%x, %scale, %scale) <{epsilon = 0.0 : f32, feature_index = 1 : i64}> : (tensor<1x2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<1x2x2xf32>, tensor<2xf32>, tensor<2xf32>)
// gives %y#0 = [[[0.0, 2.0], [4.0, 0.0]]] : 1x2x2xf32
// gives %y#2 = [1.0, 16.0] : 2xf32
