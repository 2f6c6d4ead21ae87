"""The trained drafters. Each is an `nn.DraftHead`, and is imported only when a load finds one."""
