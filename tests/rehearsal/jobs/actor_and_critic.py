"""Rollouts, then an update of a critic with a target copy, and one of an actor."""

import copy

import torch

actor, critic = torch.nn.Linear(64, 32).cuda(), torch.nn.Linear(32, 16).cuda()
target = copy.deepcopy(critic)
optimizers = [torch.optim.Adam(model.parameters()) for model in (critic, actor)]
while True:
    with torch.no_grad():
        for _ in range(8):
            actor(torch.ones(1, 64, device="cuda"))
    critic(actor(torch.ones(256, 64, device="cuda"))).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
