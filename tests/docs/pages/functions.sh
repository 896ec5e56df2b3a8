# online
cp examples/hello.py .
run 'hushfire run hello.py'

cp examples/embed/requirements.txt .
echo 'handler = lambda event: __import__("numpy").arange(7).sum().item() * 1001' >report.py
run 'hushfire run report.py'
printed 'hushfire run report.py' 21021

run 'examples/embed'
