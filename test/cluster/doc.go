// Package cluster tests real jobs under Hydra, Slurm and Open MPI, and across
// network namespaces that stand for hosts. Run them as root with
// make test-cluster. No test uses the network that it was started in.
package cluster
