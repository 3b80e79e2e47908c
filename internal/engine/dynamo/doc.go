// Package dynamo holds what launcherd knows of NVIDIA Dynamo: the commands of its
// frontend and its vLLM workers, how they find each other, and what they answer.
package dynamo
