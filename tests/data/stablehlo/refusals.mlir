// case all that is not supported is listed at once
// given %x = 1.0 : 2xf32
%a = "stablehlo.all_reduce"(%x) ({
^bb0(%p: tensor<f32>, %q: tensor<f32>):
  stablehlo.return %p : tensor<f32>
}) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
%b = stablehlo.custom_call @mystery(%x) : (tensor<2xf32>) -> tensor<2xf32>
%c = func.call @inner(%b) : (tensor<2xf32>) -> tensor<2xf32>
// fails stablehlo.all_reduce (1 node, first at module:3) | custom_call @mystery (2 nodes, first at module:7) | all_gather
// with
func.func private @inner(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64} : (tensor<2xf32>) -> tensor<2xf32>
  %b = stablehlo.custom_call @mystery(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return %b : tensor<2xf32>
}

// case shapes do not broadcast
// given %x = 1.0 : 2xf32
// given %y = 1.0 : 1xf32
%z = stablehlo.add %x, %y : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
// fails module:4 | stablehlo.add | must be equal

// case element types must agree
// given %x = 1.0 : 2xf32
// given %y = 1.0 : 2xf16
%z = stablehlo.add %x, %y : (tensor<2xf32>, tensor<2xf16>) -> tensor<2xf32>
// fails module:4 | stablehlo.add | element types

// case a result must have its declared type
// given %x = 1.0 : 2x3xf32
%y = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
// fails module:3 | stablehlo.transpose | f32[3,2] | f32[2,3]

// case an attribute that is not known could change the result
// given %x = 1.0 : 2xf32
%y = "stablehlo.negate"(%x) <{twice = true}> : (tensor<2xf32>) -> tensor<2xf32>
// fails module:3 | "twice"

// case a value must be defined
%y = stablehlo.negate %x : tensor<2xf32>
// fails module:2 | stablehlo.negate | %x

// case a constant must fill its type
%y = stablehlo.constant dense<[1, 2]> : tensor<3xi8>
// fails module:2 | takes 3 bytes

// case a constant must fit its type
%y = stablehlo.constant dense<300> : tensor<i8>
// fails module:2 | "300" is no i8

// case elided weights
%y = stablehlo.constant dense_resource<__elided__> : tensor<3xf32>
// fails module:2 | elided

// case a type that is not supported
// given %x = 1.0 : 2xf32
%y = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf8E3M4>
// fails module:3 | f8E3M4

// case another dialect
%y = tensor.empty() : tensor<2xf32>
// fails module:2 | tensor.empty | not StableHLO

// case recursion
func.call @again() : () -> ()
// fails recursion
// with
func.func private @again() {
  func.call @again() : () -> ()
  return
}

// case a shape that data decides must be the declared one
// given %x = 1 : 6xi32
// given %shape = [3, 2] : 2xi64
%y = stablehlo.dynamic_reshape %x, %shape : (tensor<6xi32>, tensor<2xi64>) -> tensor<2x3xi32>
// gives %y = 1 : 2x3xi32
// fails module:4 | the sizes must satisfy

// case a broken assertion has the exporter's words
// given %x = 1.0 : ?2xf32
%size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
%least = stablehlo.constant dense<3> : tensor<i32>
%enough = stablehlo.compare GE, %size, %least : (tensor<i32>, tensor<i32>) -> tensor<i1>
stablehlo.custom_call @shape_assertion(%enough, %size) {error_message = "too short: {0}", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> ()
// gives %x = 1.0 : 2xf32
// fails module:6 | too short: 2
