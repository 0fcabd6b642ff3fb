"""Trains the quick-start model, digits.onnx, and saves one held-out picture beside it.

The data is the "Optical Recognition of Handwritten Digits" set of E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0), as shipped with scikit-learn.
"""

import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn import functional

from tools import ROOT

FOLDER = ROOT / "models"
SIZE = 16
EPOCHS = 60
BATCH = 64
SAMPLE_DIGIT = 7


def block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def make_network() -> nn.Sequential:
    return nn.Sequential(
        block(1, 16),
        nn.MaxPool2d(2),
        block(16, 32),
        nn.MaxPool2d(2),
        block(32, 32),
        nn.Flatten(),
        nn.Linear(32 * (SIZE // 4) ** 2, 10),
    )


def augment(pictures: Tensor) -> Tensor:
    """Moves, scales and shears the pictures, and gives half of them dark ink on white."""
    count = len(pictures)
    zoom = torch.empty(count, 1, 1).uniform_(0.9, 1.4)
    warp = torch.eye(2, 3) * zoom + 0.1 * torch.randn(count, 2, 3)
    grid = functional.affine_grid(warp, list(pictures.shape), align_corners=False)
    moved = functional.grid_sample(pictures, grid, align_corners=False)
    return torch.where(torch.rand(count, 1, 1, 1) < 0.5, moved, 1 - moved)


def train(network: nn.Module, pictures: Tensor, labels: Tensor) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(pictures)).split(BATCH):
            loss = functional.cross_entropy(network(augment(pictures[batch])), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        schedule.step()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    small = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    pictures = functional.interpolate(small, size=SIZE, mode="bilinear")
    labels = torch.tensor(digits.target)
    seen, held_out = train_test_split(list(range(len(labels))), test_size=0.2, random_state=0)

    network = make_network()
    train(network, pictures[seen], labels[seen])
    model = nn.Sequential(network, nn.Softmax(dim=1)).eval()
    right = (model(pictures[held_out]).argmax(dim=1) == labels[held_out]).sum()
    print(f"{right} of {len(held_out)} held-out digits are classified correctly")

    torch.onnx.export(
        model,
        (pictures[:1],),
        FOLDER / "digits.onnx",
        input_names=["picture"],
        output_names=["probabilities"],
        opset_version=17,
        dynamo=False,
    )
    sample = next(index for index in held_out if labels[index] == SAMPLE_DIGIT)
    large = functional.interpolate(small[[sample]], size=64, mode="bilinear")[0, 0]
    Image.fromarray((255 * (1 - large)).byte().numpy()).save(FOLDER / "seven.png")


if __name__ == "__main__":
    main()
