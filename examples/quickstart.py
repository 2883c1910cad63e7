import emberps.torch
import torch

with emberps.LocalCluster(num_servers=2) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
    users = emberps.torch.Embedding(ps, "users", 16, optimizer=emberps.Adagrad(lr=0.1))  # no vocabulary size
    model = torch.nn.Sequential(users, torch.nn.Linear(16, 1))
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.Adam(lr=0.01))

    ids = torch.randint(2**62, (1000,))
    labels = ids.remainder(2).float().unsqueeze(1)
    for _ in range(30):
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(ids), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f} with {len(users.table)} rows on the servers")
