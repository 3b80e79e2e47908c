package importer

import "testing"

const dockerLine = `sudo docker run -itd --name v --runtime nvidia --gpus '"device=2,3"' -p 8000:8000 --ipc=host --shm-size 16G \
  -v ~/.cache/huggingface:/root/.cache/huggingface -v ./models:/models:ro,z --mount type=bind,src=/patch.py,dst=/site/x.py,ro \
  -e HF_TOKEN -eVLLM_X=1 --env-file .env \
  vllm/vllm-openai:v1 --model /models/a --chat-template examples/t.jinja --port 8000`

func TestADockerRunBecomesARuntimeWithThePathsOfTheHost(t *testing.T) {
	q := machine("/proj/.env", "# ours\nDB=\"kept as is\"\nNCCL_X=1\n", "/proj/models/a/config.json", "", "/home/u/.cache/huggingface/hub/x", "")
	const model = `/proj/models/a --chat-template|/vllm-workspace/examples/t.jinja devices=[2 3] HF_HOME=/home/u/.cache/huggingface NCCL_X=1 VLLM_X=1 ` +
		`secret:DB="kept as is" secret:HF_TOKEN=` + secret
	imports(t, q, "", dockerLine, model+" runtime=[docker vllm/vllm-openai:v1 --shm-size=16G /proj/models:ro /patch.py:/site/x.py:ro]",
		"--detach, --interactive, --ipc, --name, --publish, --runtime, --tty left out", "/models/a is now /proj/models/a", "sudo")
	q.Runtime = "default"
	imports(t, q, "", dockerLine, model, "vllm/vllm-openai:v1 --shm-size=16G left out")
}

func TestEveryWayIntoAnImageLeadsToTheModel(t *testing.T) {
	for _, rest := range []string{
		"i org/m", "i --model org/m", "i vllm serve org/m", "--entrypoint vllm i serve org/m", `--entrypoint "" i vllm serve org/m`,
		"--entrypoint python3 i -m vllm.entrypoints.openai.api_server --model org/m",
		`--entrypoint=/bin/bash i -c "pip install x && vllm serve org/m"`,
		"--rm -P --device nvidia.com/gpu=all -v /dev/shm:/dev/shm -v hf:/root/.cache/huggingface -v ~/.cache:/root/.cache i org/m",
	} {
		imports(t, machine(), "", "podman run "+rest, "org/m runtime=[podman i]")
	}
}

func TestAContainerHasOnlyWhatItWasGiven(t *testing.T) {
	q := machine("/d/a/x", "")
	imports(t, q, "", "X=1 docker run --gpus device=4,6 -e CUDA_VISIBLE_DEVICES=1 i org/m", "org/m devices=[6] runtime=[docker i]", "X left out")
	imports(t, q, "", "docker run --gpus device=GPU-8f -e CUDA_VISIBLE_DEVICES=0 i org/m", "org/m runtime=[docker i]", "CUDA_VISIBLE_DEVICES=0 left out")
	imports(t, q, "", "docker run -v /d:/data -e PYTHONPATH=/data/x:/lib i /data/a", "/d/a PYTHONPATH=/d/x:/lib runtime=[docker i /d]")
	imports(t, q, "", "cd /d; PYTHONPATH=./x:/lib vllm serve org/m", "org/m PYTHONPATH=/d/x:/lib")
	imports(t, q, "", "docker run -v /d:/data -w /data -e HF_HOME=/data/hf i a", "/d/a HF_HOME=/d/hf runtime=[docker i /d]")
	imports(t, q, "", "docker run -v weights:/w i /w/a", "/w/a runtime=[docker i --volume=weights:/w]")
	imports(t, q, "", "srun apptainer exec --nv -B /d:/m v.sif vllm serve /m/a", "/m/a", "its image and binds left out")
	refuses(t, q, "docker run -v $DATA:/w i /w/a", "needs $DATA")
	refuses(t, q, "docker run $IMAGE org/m", "needs $IMAGE")
	refuses(t, q, "docker run --env-file gone i org/m", "/proj/gone")
	refuses(t, q, "docker run -e "+secret+" i org/m", "not NAME=value")
	refuses(t, q, "docker run --rm", "names no image")
}
