func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %product = stablehlo.multiply %x, %y : tensor<?xf32>
  return %product : tensor<?xf32>
}
