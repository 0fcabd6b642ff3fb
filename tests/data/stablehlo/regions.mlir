// case map, with a value from outside
// given %a = [1, 2, 3] : ?3xi32
// given %b = [10, 20, 30] : ?3xi32
// given %c = 100 : i32
%y = "stablehlo.map"(%a, %b) ({
^bb0(%p: tensor<i32>, %q: tensor<i32>):
  %product = stablehlo.multiply %p, %q : tensor<i32>
  %sum = stablehlo.add %product, %c : tensor<i32>
  %float = stablehlo.convert %sum : (tensor<i32>) -> tensor<f32>
  stablehlo.return %float : tensor<f32>
}) {dimensions = array<i64: 0>} : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xf32>
// gives %y = [110.0, 140.0, 190.0] : 3xf32

// case map, with a loop for each element
// given %x = [[1, 5], [100, 64]] : 2x2xi32
%y = "stablehlo.map"(%x) ({
^bb0(%limit: tensor<i32>):
  %one = stablehlo.constant dense<1> : tensor<i32>
  %power = stablehlo.while(%p = %one) : tensor<i32>
  cond {
    %again = stablehlo.compare LT, %p, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %again : tensor<i1>
  } do {
    %twice = stablehlo.add %p, %p : tensor<i32>
    stablehlo.return %twice : tensor<i32>
  }
  stablehlo.return %power : tensor<i32>
}) {dimensions = array<i64: 0, 1>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
// gives %y = [[1, 8], [128, 64]] : 2x2xi32

// case if takes either branch, and passes tuples and tokens
// given %yes = true : i1
// given %no = false : i1
// given %x = [1.0, 2.0] : 2xf32
%a = func.call @either(%yes, %x) : (tensor<i1>, tensor<2xf32>) -> tensor<2xf32>
%b = func.call @either(%no, %x) : (tensor<i1>, tensor<2xf32>) -> tensor<2xf32>
// gives %a = [1.0, 2.0] : 2xf32
// gives %b = [-1.0, -2.0] : 2xf32
// with
!pair = tuple<!stablehlo.token, tensor<2xf32>>
func.func private @either(%flag: tensor<i1>, %x: tensor<2xf32>) -> tensor<2xf32> {
  %first = stablehlo.create_token : !stablehlo.token
  %token = stablehlo.after_all %first, %first : !stablehlo.token
  %pair = "stablehlo.if"(%flag) ({
    %kept = stablehlo.tuple %token, %x : !pair
    stablehlo.return %kept : !pair
  }, {
    %negative = stablehlo.negate %x : tensor<2xf32>
    %negated = stablehlo.tuple %token, %negative : !pair
    stablehlo.return %negated : !pair
  }) : (tensor<i1>) -> !pair
  %y = stablehlo.get_tuple_element %pair[1] : (!pair) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// case an index of case that is out of range takes the last branch
// given %indices = [-1, 0, 1, 2, 3] : 5xi32
%y = "stablehlo.map"(%indices) ({
^bb0(%index: tensor<i32>):
  %chosen = "stablehlo.case"(%index) ({
    %c = stablehlo.constant dense<10> : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }, {
    %c = stablehlo.constant dense<11> : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }, {
    stablehlo.return %index : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  stablehlo.return %chosen : tensor<i32>
}) {dimensions = array<i64: 0>} : (tensor<5xi32>) -> tensor<5xi32>
// gives %y = [-1, 10, 11, 2, 3] : 5xi32

// case a loop whose state is a tuple, swaps, and may not run at all
// given %count = 5 : i32
// given %zero = 0 : i32
%a = func.call @fibonacci(%count) : (tensor<i32>) -> tensor<i32>
%b = func.call @fibonacci(%zero) : (tensor<i32>) -> tensor<i32>
// gives %a = 8 : i32
// gives %b = 1 : i32
// with
!two = tuple<tensor<i32>, tensor<i32>>
func.func private @fibonacci(%count: tensor<i32>) -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %start = stablehlo.tuple %one, %one : !two
  %end:2 = stablehlo.while(%left = %count, %pair = %start) : tensor<i32>, !two
  cond {
    %again = stablehlo.compare GE, %left, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %again : tensor<i1>
  } do {
    %p = stablehlo.get_tuple_element %pair[0] : (!two) -> tensor<i32>
    %q = stablehlo.get_tuple_element %pair[1] : (!two) -> tensor<i32>
    %sum = stablehlo.add %p, %q : tensor<i32>
    %next = stablehlo.tuple %q, %sum : !two
    %fewer = stablehlo.subtract %left, %one : tensor<i32>
    stablehlo.return %fewer, %next : tensor<i32>, !two
  }
  %y = stablehlo.get_tuple_element %end#1[0] : (!two) -> tensor<i32>
  return %y : tensor<i32>
}

// case reduce counts its initial value once, and may sum in a wider type
// given %x = [[100, 100, 100], [1, 2, 3]] : 2x3xi8
// given %start = 5 : i8
%y = stablehlo.reduce(%x init: %start) across dimensions = [1] : (tensor<2x3xi8>, tensor<i8>) -> tensor<2xi32>
reducer(%a: tensor<i32>, %b: tensor<i32>) {
  %sum = stablehlo.add %a, %b : tensor<i32>
  stablehlo.return %sum : tensor<i32>
}
// gives %y = [305, 11] : 2xi32

// case reduce keeps the order, for any length and for none
// given %x = [0, 0, 4, 0, 9] : ?5xi32
// given %none = [] : ?0xi32
// given %zero = 0 : i32
%y = func.call @first(%x, %zero) : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
%z = func.call @first(%none, %zero) : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
// gives %y = 4 : i32
// gives %z = 0 : i32
// with
func.func private @first(%x: tensor<?xi32>, %zero: tensor<i32>) -> tensor<i32> {
  %y = "stablehlo.reduce"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %unset = stablehlo.compare EQ, %a, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %kept = stablehlo.select %unset, %b, %a : tensor<i1>, tensor<i32>
    stablehlo.return %kept : tensor<i32>
  }) {dimensions = dense<0> : tensor<1xi64>} : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
  return %y : tensor<i32>
}

// case reduce_window pads and dilates with its initial value, and may crop
// given %x = [1, 2, 3] : 3xi32
// given %start = 10 : i32
%y = "stablehlo.reduce_window"(%x, %start) ({
^bb0(%a: tensor<i32>, %b: tensor<i32>):
  %sum = stablehlo.add %a, %b : tensor<i32>
  stablehlo.return %sum : tensor<i32>
}) {window_dimensions = array<i64: 2>, base_dilations = array<i64: 2>, padding = dense<[[-1, 1]]> : tensor<1x2xi64>} : (tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
// gives %y = [22, 22, 23, 23] : 4xi32

// case scatter skips only the elements that fall outside
// given %x = [0, 0, 0, 0] : 4xi32
// given %starts = [[-1], [3], [9223372036854775807]] : 3x1xi64
// given %updates = [[1, 2], [3, 4], [5, 6]] : 3x2xi32
%y = "stablehlo.scatter"(%x, %starts, %updates) ({
^bb0(%old: tensor<i32>, %new: tensor<i32>):
  stablehlo.return %new : tensor<i32>
}) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<4xi32>, tensor<3x1xi64>, tensor<3x2xi32>) -> tensor<4xi32>
// gives %y = [2, 0, 0, 3] : 4xi32

// case scatter of two operands applies repeated updates in order
// given %digits = [0, 7] : 2xi32
// given %counts = [0.0, 0.0] : 2xf32
// given %places = [0, 1, 0, 5, 0] : 5xui8
// given %new = [1, 2, 3, 4, 5] : 5xi32
// given %ones = 1.0 : 5xf32
%y:2 = "stablehlo.scatter"(%digits, %counts, %places, %new, %ones) ({
^bb0(%number: tensor<i32>, %count: tensor<f32>, %digit: tensor<i32>, %one: tensor<f32>):
  %ten = stablehlo.constant dense<10> : tensor<i32>
  %shifted = stablehlo.multiply %number, %ten : tensor<i32>
  %longer = stablehlo.add %shifted, %digit : tensor<i32>
  %more = stablehlo.add %count, %one : tensor<f32>
  stablehlo.return %longer, %more : tensor<i32>, tensor<f32>
}) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<2xi32>, tensor<2xf32>, tensor<5xui8>, tensor<5xi32>, tensor<5xf32>) -> (tensor<2xi32>, tensor<2xf32>)
// gives %y#0 = [135, 72] : 2xi32
// gives %y#1 = [3.0, 1.0] : 2xf32

// case select_and_scatter never chooses padding
// given %x = [-3.0, -1.0, -2.0] : 3xf32
// given %source = [1.0, 2.0, 4.0, 8.0, 16.0] : 5xf32
// given %start = 1.0 : f32
%y = "stablehlo.select_and_scatter"(%x, %source, %start) ({
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %stays = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  stablehlo.return %stays : tensor<i1>
}, {
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %rest = stablehlo.subtract %a, %b : tensor<f32>
  stablehlo.return %rest : tensor<f32>
}) {window_dimensions = array<i64: 2>, padding = dense<[[1, 2]]> : tensor<1x2xi64>} : (tensor<3xf32>, tensor<5xf32>, tensor<f32>) -> tensor<3xf32>
// gives %y = [0.0, -5.0, -7.0] : 3xf32

// case sort by a comparator that is no comparison of keys is stable, for any length
// given %x = [[5, 1], [2, 1], [7, 0], [2, 0], [-4, 1], [5, 0], [0, 1]] : ?7x2xi32
// given %tags = [[0, 0], [1, 1], [2, 2], [3, 3], [4, 4], [5, 5], [6, 6]] : ?7x2xi8
%y:2 = "stablehlo.sort"(%x, %tags) ({
^bb0(%a: tensor<i32>, %b: tensor<i32>, %p: tensor<i8>, %q: tensor<i8>):
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %gap = stablehlo.subtract %a, %b : tensor<i32>
  %first = stablehlo.compare LT, %gap, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.return %first : tensor<i1>
}) {dimension = 0 : i64, is_stable = true} : (tensor<?x2xi32>, tensor<?x2xi8>) -> (tensor<?x2xi32>, tensor<?x2xi8>)
// gives %y#0 = [[-4, 0], [0, 0], [2, 0], [2, 1], [5, 1], [5, 1], [7, 1]] : 7x2xi32
// gives %y#1 = [[4, 2], [6, 3], [1, 5], [3, 0], [0, 1], [5, 4], [2, 6]] : 7x2xi8

// case sort with its sides swapped descends
// given %x = [1.0, 3.0, 2.0] : 3xf32
%y = "stablehlo.sort"(%x) ({
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %first = stablehlo.compare LT, %b, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
  stablehlo.return %first : tensor<i1>
}) : (tensor<3xf32>) -> tensor<3xf32>
// gives %y = [3.0, 2.0, 1.0] : 3xf32

// case a scan backwards, whose body is one operation
// given %x = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]] : 2x3xf32
// given %start = [10.0, 0.0] : 2xf32
%y:2 = chlo.scan(%x) inits (%start) dimension=1  attributes {is_associative = true, is_reverse = true} {
^bb0(%input: tensor<2xf32>, %carry: tensor<2xf32>):
  %sum = stablehlo.add %input, %carry : tensor<2xf32>
  stablehlo.return %sum, %sum : tensor<2xf32>, tensor<2xf32>
} : (tensor<2x3xf32>, tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>)
// gives %y#0 = [[16.0, 15.0, 13.0], [15.0, 11.0, 6.0]] : 2x3xf32
// gives %y#1 = [16.0, 15.0] : 2xf32

// case a scan in a composite takes its own body, and not the decomposition
// given %x = [1.0, 2.0, 4.0] : ?3xf32
// given %start = 1.0 : f32
%y:2 = stablehlo.composite "chlo.scan" %x, %start ({
^bb0(%input: tensor<f32>, %carry: tensor<f32>):
  %next = stablehlo.subtract %input, %carry : tensor<f32>
  stablehlo.return %carry, %next : tensor<f32>, tensor<f32>
}) {composite_attributes = {dimension = 0 : i64, is_reverse = true}, decomposition = @unscanned} : (tensor<?xf32>, tensor<f32>) -> (tensor<?xf32>, tensor<f32>)
// gives %y#0 = [-1.0, 3.0, 1.0] : ?3xf32
// gives %y#1 = 2.0 : f32
// with
func.func private @unscanned(%x: tensor<?xf32>, %start: tensor<f32>) -> (tensor<?xf32>, tensor<f32>) {
  return %x, %start : tensor<?xf32>, tensor<f32>
}
