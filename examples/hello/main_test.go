package main

func Example() {
	main()
	// Output: 0 heard hello from 0
}
