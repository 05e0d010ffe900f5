"""ResNet-50, or a diffusion model's UNet."""

import sys

import torch

if sys.argv[1] == "resnet":
    from transformers import ResNetConfig, ResNetForImageClassification

    with torch.device("cuda"):
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def loss():
        images, labels = torch.randn(64, 3, 224, 224, device="cuda"), torch.randint(1000, (64,)).cuda()
        return model(images, labels=labels).loss
else:
    from diffusers import DDPMScheduler, UNet2DModel

    model, schedule = UNet2DModel(block_out_channels=(64, 128, 128, 256)).cuda(), DDPMScheduler()
    optimizer = torch.optim.AdamW(model.parameters())

    def loss():
        images, noise = torch.randn(2, 16, 3, 64, 64, device="cuda")
        times = torch.randint(1000, (16,), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            guess = model(schedule.add_noise(images, noise, times), times).sample
        return torch.nn.functional.mse_loss(guess.float(), noise)


while True:
    loss().backward()
    optimizer.step()
    optimizer.zero_grad()
