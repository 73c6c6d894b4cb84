"""Graph neural networks that learn to predict links: LightGCN, GraphSAGE, GAT, GIN and GATNE."""
